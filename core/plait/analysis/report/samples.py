"""Picks examples by their inputs alone, so that no system is flattered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plait.analysis.report.evidence import Record
from plait.analysis.report.lengths import length, unit_of

COUNT = 8
LONGEST = 600
LEGIBLE = 9
"""The input length at which a heat map reads best."""


@dataclass(frozen=True)
class Sample:
    input: str
    reference: str
    outputs: dict[str, str]


def samples(records: Mapping[str, Sequence[Record]]) -> list[Sample]:
    """Inputs from the shortest to the longest, each with the answer of every system that saw it."""
    first = next(iter(records.values()), [])
    answers = {
        name: {record["input"]: record["output"] for record in own} for name, own in records.items()
    }
    distinct = {record["input"]: record for record in first if record["input"].strip()}
    ranked = sorted(distinct, key=len)
    places = {round(n * (len(ranked) - 1) / (COUNT - 1)) for n in range(COUNT)} if ranked else set()
    return [
        Sample(
            _cut(text),
            _cut(distinct[text]["reference"]),
            {name: _cut(own[text]) for name, own in answers.items() if text in own},
        )
        for text in (ranked[place] for place in sorted(places))
    ]


def legible(records: Sequence[Record]) -> str | None:
    """An input to draw attention for."""
    texts: list[str] = [record["input"] for record in records if record["input"].strip()]
    unit = unit_of(texts)
    text = min(texts, key=lambda each: abs(length(each, unit) - LEGIBLE), default=None)
    return text and text[:LONGEST]


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}…"
