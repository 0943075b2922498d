"""Language modelling."""

from plait import hookimpl
from plait.interfaces import Part
from plait_lm.task import LanguageModel

__all__ = ["LanguageModel"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [LanguageModel]
