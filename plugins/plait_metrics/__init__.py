"""Metrics."""

from plait import hookimpl
from plait.interfaces import Part
from plait_metrics.bleu import Bleu
from plait_metrics.chrf import Chrf
from plait_metrics.exact_match import ExactMatch

__all__ = ["Bleu", "Chrf", "ExactMatch"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bleu, Chrf, ExactMatch]
