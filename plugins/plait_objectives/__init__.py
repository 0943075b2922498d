"""Training objectives."""

from plait import hookimpl
from plait.interfaces import Part
from plait_objectives.bidirectional import BidirectionalLanguageModel, Cloze
from plait_objectives.masked import MaskedLanguageModel
from plait_objectives.next_sentence import NextSentence
from plait_objectives.next_token import NextToken, SampledSoftmax

__all__ = [
    "BidirectionalLanguageModel",
    "Cloze",
    "MaskedLanguageModel",
    "NextSentence",
    "NextToken",
    "SampledSoftmax",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    of_decoders: list[type[Part]] = [NextToken, SampledSoftmax]
    return [*of_decoders, MaskedLanguageModel, NextSentence, BidirectionalLanguageModel, Cloze]
