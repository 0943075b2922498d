"""Attention: ways for a query to read a sequence."""

from plait import hookimpl
from plait.interfaces import Part
from plait_attention.additive import Additive
from plait_attention.bilinear import Bilinear
from plait_attention.dot import Dot
from plait_attention.multi_head import MultiHead
from plait_attention.none import NoAttention
from plait_attention.scaled_dot import ScaledDot

__all__ = ["Additive", "Bilinear", "Dot", "MultiHead", "NoAttention", "ScaledDot"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NoAttention, Additive, Dot, ScaledDot, Bilinear, MultiHead]
