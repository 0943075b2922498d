"""Positional encodings."""

from plait import hookimpl
from plait.interfaces import Part
from plait_positions.encodings import (
    Alibi,
    Index,
    Learned,
    LearnedRelative,
    NoPosition,
    Normalized,
    Relative,
    Sinusoidal,
)
from plait_positions.rotary import Rotary, RotaryLinear, RotaryLlama3, RotaryYarn

__all__ = [
    "Alibi",
    "Index",
    "Learned",
    "LearnedRelative",
    "NoPosition",
    "Normalized",
    "Relative",
    "Rotary",
    "RotaryLinear",
    "RotaryLlama3",
    "RotaryYarn",
    "Sinusoidal",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [
        NoPosition,
        Sinusoidal,
        Learned,
        Index,
        Normalized,
        Rotary,
        RotaryLinear,
        RotaryLlama3,
        RotaryYarn,
        Alibi,
        Relative,
        LearnedRelative,
    ]
