"""Positional encodings."""

from plait import hookimpl
from plait.interfaces import Part
from plait_positions.alibi import Alibi
from plait_positions.index import Index
from plait_positions.learned import Learned
from plait_positions.none import NoPosition
from plait_positions.normalized import Normalized
from plait_positions.relative import Relative
from plait_positions.rotary import Rotary
from plait_positions.sinusoidal import Sinusoidal

__all__ = [
    "Alibi",
    "Index",
    "Learned",
    "NoPosition",
    "Normalized",
    "Relative",
    "Rotary",
    "Sinusoidal",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NoPosition, Sinusoidal, Learned, Index, Normalized, Rotary, Alibi, Relative]
