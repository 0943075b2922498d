"""Adapters, which train a few new weights beside frozen ones."""

from plait import hookimpl
from plait.interfaces import Part
from plait_adapters.lora import Lora

__all__ = ["Lora"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Lora]
