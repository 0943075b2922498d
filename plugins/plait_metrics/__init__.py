"""Metrics."""

from plait import hookimpl
from plait.interfaces import Part
from plait_metrics.bleu import Bleu
from plait_metrics.chrf import Chrf

__all__ = ["Bleu", "Chrf"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bleu, Chrf]
