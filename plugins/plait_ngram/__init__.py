"""Count-based language models."""

from plait import hookimpl
from plait.interfaces import Part
from plait_ngram.add_k import AddK
from plait_ngram.exporter import ArpaExporter
from plait_ngram.importer import ArpaImporter
from plait_ngram.kneser_ney import KneserNey
from plait_ngram.maximum_likelihood import MaximumLikelihood
from plait_ngram.model import Ngram
from plait_ngram.smoothing import Smoothing
from plait_ngram.trainer import Count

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
