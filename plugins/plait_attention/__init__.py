"""Attention: ways for a query to read a sequence."""

from plait import hookimpl
from plait.interfaces import Part
from plait_attention.multi_head import MultiHead

__all__ = ["MultiHead"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [MultiHead]
