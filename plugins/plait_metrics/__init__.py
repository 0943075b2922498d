"""Metrics for generated text."""

from plait import hookimpl
from plait.interfaces import Part
from plait_metrics.metrics import Bleu, Chrf, ExactMatch

__all__ = ["Bleu", "Chrf", "ExactMatch"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bleu, Chrf, ExactMatch]
