"""Objectives: what a model is trained to do."""

from plait import hookimpl
from plait.interfaces import Part
from plait_objectives.next_token import NextToken

__all__ = ["NextToken"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [NextToken]
