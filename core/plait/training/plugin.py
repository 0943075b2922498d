"""Offers the gradient trainer, through an entry point like any other plugin's."""

from plait.interfaces import Part
from plait.registry.hooks import hookimpl
from plait.training.gradient import GradientTrainer


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [GradientTrainer]
