"""Score by the length of the input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from plait.analysis.report import axes
from plait.analysis.report.axes import Axis
from plait.analysis.report.charts import Chart, Series
from plait.analysis.report.evidence import Points
from plait.interfaces import Task
from plait.runs.outcome import Outcome

GROUPS = 6


@dataclass(frozen=True)
class Scored:
    """A run, or an arm with an outcome for each seed."""

    name: str
    style: int
    task: Task
    outcomes: list[Outcome]


@dataclass(frozen=True)
class ByLength:
    chart: Chart
    groups: list[str]
    examples: list[int]
    """In each group, for the first of those scored."""
    scores: dict[str, list[float | None]]

    def shown(self, score: float | None) -> str:
        if score is None or math.isnan(score):
            return ""
        return f"{score:.{1 if self.chart.y.high > 10 else 3}f}".replace("inf", "∞")


def by_length(scored: Sequence[Scored], metric: str) -> ByLength | None:
    """Each one's score, as a mean over seeds, on groups of about equally many examples."""
    scored = [
        each
        for each in scored
        if each.outcomes
        and not each.task.standalone  # its questions are no sentences
        and all(
            metric in o.statistics and o.statistics[metric].shape[0] == len(o.records) > 0
            for o in each.outcomes
        )
    ]
    if not scored:
        return None
    unit = unit_of([record["input"] for record in scored[0].outcomes[0].records])
    lengths = [
        np.array([length(record["input"], unit) for record in each.outcomes[0].records])
        for each in scored
    ]
    groups = _groups(np.concatenate(lengths))
    members = [[(low <= own) & (own <= high) for low, high in groups] for own in lengths]
    scores = {
        each.name: [
            fmean(each.task.score(metric, o.statistics[metric][rows].sum(0)) for o in each.outcomes)
            if rows.any()
            else None
            for rows in own
        ]
        for each, own in zip(scored, members, strict=True)
    }
    series = [Series(each.name, each.style, [_finite(scores[each.name])]) for each in scored]
    names = [str(low) if low == high else f"{low}–{high}" for low, high in groups]
    x = Axis(-0.5, len(groups) - 0.5, dict(enumerate(names)))
    y = axes.linear([0, *(score for each in series for _, score in each.lines[0])])
    chart = Chart(f"{metric} by input length", f"input length, in {unit}", metric, x, y, series)
    return ByLength(chart, names, [int(rows.sum()) for rows in members[0]], scores)


def unit_of(texts: Sequence[str]) -> str:
    """Words, unless most texts have no spaces, as in Chinese."""
    spaced = sum(len(text.split()) > 1 for text in texts)
    return "words" if 2 * spaced >= len(texts) else "characters"


def length(text: str, unit: str) -> int:
    return len(text.split() if unit == "words" else text)


def _finite(scores: list[float | None]) -> Points:
    return [(n, each) for n, each in enumerate(scores) if each is not None and math.isfinite(each)]


def _groups(lengths: NDArray[np.int64]) -> list[tuple[int, int]]:
    ends = np.unique(lengths)
    if len(ends) > GROUPS:
        ends = np.unique(np.quantile(lengths, np.arange(1, GROUPS + 1) / GROUPS, method="lower"))
    starts = [lengths.min(), *(lengths[lengths > end].min() for end in ends[:-1])]
    return [(int(start), int(end)) for start, end in zip(starts, ends, strict=True)]
