"""Attention mechanisms."""

from plait import hookimpl
from plait.interfaces import Part
from plait_attention.attention import Additive, Bilinear, Dot, MultiHead, NoAttention, ScaledDot
from plait_attention.latent import Latent

__all__ = ["Additive", "Bilinear", "Dot", "Latent", "MultiHead", "NoAttention", "ScaledDot"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NoAttention, Additive, Dot, ScaledDot, Bilinear, MultiHead, Latent]
