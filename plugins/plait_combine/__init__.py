"""Ensembles, shallow fusion and interpolation of trained runs."""

from plait import hookimpl
from plait.interfaces import Part
from plait_combine.combinations import Ensemble, Fusion, Interpolation

__all__ = ["Ensemble", "Fusion", "Interpolation"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Interpolation, Ensemble, Fusion]
