"""Classification, embeddings and mask filling, with their poolings."""

from plait import hookimpl
from plait.interfaces import Part
from plait_classify.classify import Classify
from plait_classify.contrastive import Contrastive
from plait_classify.embed import Embed
from plait_classify.fill import Fill
from plait_classify.poolings import (
    AttentionPooling,
    ConcatenatedPooling,
    FirstPooling,
    LastPooling,
    MaxPooling,
    MeanPooling,
    NormalizedPooling,
    SummaryPooling,
    TransformedPooling,
)
from plait_classify.svm import Svm
from plait_classify.targets import Label

__all__ = [
    "AttentionPooling",
    "Classify",
    "ConcatenatedPooling",
    "Contrastive",
    "Embed",
    "Fill",
    "FirstPooling",
    "Label",
    "LastPooling",
    "MaxPooling",
    "MeanPooling",
    "NormalizedPooling",
    "SummaryPooling",
    "Svm",
    "TransformedPooling",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    poolings = [SummaryPooling, FirstPooling, LastPooling, MeanPooling, MaxPooling]
    composite: list[type[Part]] = [ConcatenatedPooling, NormalizedPooling, TransformedPooling]
    return [Classify, Fill, Embed, Label, Contrastive, *poolings, AttentionPooling, *composite, Svm]
