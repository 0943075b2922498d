"""Objectives: what a model is trained to do."""

from plait import hookimpl
from plait.interfaces import Part
from plait_objectives.next_token import NextToken
from plait_objectives.sampled_softmax import SampledSoftmax

__all__ = ["NextToken", "SampledSoftmax"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NextToken, SampledSoftmax]
