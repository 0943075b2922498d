"""Positional encodings."""

from plait import hookimpl
from plait.interfaces import Part
from plait_positions.encodings import (
    Alibi,
    Index,
    Learned,
    NoPosition,
    Normalized,
    Relative,
    Rotary,
    Sinusoidal,
)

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
