"""Positional encodings."""

from plait import hookimpl
from plait.interfaces import Part
from plait_positions.learned import Learned
from plait_positions.none import NoPosition
from plait_positions.sinusoidal import Sinusoidal

__all__ = ["Learned", "NoPosition", "Sinusoidal"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NoPosition, Sinusoidal, Learned]
