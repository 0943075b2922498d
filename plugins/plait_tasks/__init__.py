"""Translation and other sequence-to-sequence tasks."""

from plait import hookimpl
from plait.interfaces import Part
from plait_tasks.translate import Translate

__all__ = ["Translate"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Translate]
