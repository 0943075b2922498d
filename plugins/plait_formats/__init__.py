"""The formats that corpora come in."""

from plait import hookimpl
from plait.interfaces import Part
from plait_formats.parallel import Parallel

__all__ = ["Parallel"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Parallel]
