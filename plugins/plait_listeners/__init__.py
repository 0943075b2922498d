"""Callbacks that receive training events."""

from plait import hookimpl
from plait.interfaces import Part
from plait_listeners.tensorboard import TensorBoard

__all__ = ["TensorBoard"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [TensorBoard]
