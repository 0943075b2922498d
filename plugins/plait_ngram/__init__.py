"""Count-based language models."""

from plait import hookimpl
from plait.interfaces import Part
from plait_ngram.arpa import ArpaExporter, ArpaImporter
from plait_ngram.model import Count, Ngram
from plait_ngram.smoothing import AddK, KneserNey, MaximumLikelihood, Smoothing

__all__ = [
    "AddK",
    "ArpaExporter",
    "ArpaImporter",
    "Count",
    "KneserNey",
    "MaximumLikelihood",
    "Ngram",
    "Smoothing",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Ngram, KneserNey, AddK, MaximumLikelihood, Count, ArpaImporter, ArpaExporter]
