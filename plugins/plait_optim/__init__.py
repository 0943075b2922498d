"""Optimizers and learning-rate schedules."""

from plait import hookimpl
from plait.interfaces import Part
from plait_optim.muon import Muon
from plait_optim.optimizers import AdamW, Sgd
from plait_optim.schedules import Constant, Cosine, InverseSqrt, Linear, Plateau, SlantedTriangular

__all__ = [
    "AdamW",
    "Constant",
    "Cosine",
    "InverseSqrt",
    "Linear",
    "Muon",
    "Plateau",
    "Sgd",
    "SlantedTriangular",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [AdamW, Muon, Sgd, Constant, Linear, Cosine, InverseSqrt, Plateau, SlantedTriangular]
