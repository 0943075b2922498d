"""What runs show beside their scores: whether they learned, solved the task, or had settled."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_low
from typing import TYPE_CHECKING

import numpy as np

from plait.analysis.study.statistics import Array, Limits
from plait.components import Components
from plait.evaluate import Predictions

if TYPE_CHECKING:
    from plait.analysis.report.data import RunData

SOLVED, FAILED, FLOOR = 0.1, 0.3, 0.99
"""Shortfalls from a perfect score: one that solves a task, clearly does not, and is the worst."""
MIN_VALIDATIONS = 3


@dataclass(frozen=True)
class Scale:
    """A metric's lowest and highest possible scores, and its direction."""

    limits: Limits
    higher_is_better: bool

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def best(self) -> float:
        return self.limits[self.higher_is_better]

    @property
    def span(self) -> float | None:
        """The distance from no skill to a perfect score. For a correlation, no skill is 0."""
        low, high = self.limits
        return None if math.isinf(high - low) else high - (0 if low < 0 < high else low)

    def shortfall(self, score: float) -> float:
        """Return the distance from a perfect score, as a share of `span` if there is one."""
        return abs(self.best - score) / (self.span or 1)

    def solves(self, score: float) -> bool:
        return self.shortfall(score) <= SOLVED

    def fails(self, score: float) -> bool:
        return self.shortfall(score) >= FAILED

    def solved_at(self, scores: Sequence[float]) -> float | None:
        """Return the score that solves the task, if some `scores` do and most others are far."""
        solved, failed = sum(map(self.solves, scores)), sum(map(self.fails, scores))
        if not (solved and failed) or 3 * (solved + failed) < 2 * len(scores):
            return None
        return self.best - self.sign * SOLVED * (self.span or 1)


def has_learned(
    run: Components,
    logs: Sequence["RunData"],
    outputs: Sequence[Predictions],
    metric: str,
    scores: Sequence[float],
    scale: Scale,
) -> bool:
    """Return False if no seed learned anything, by the most direct evidence that there is."""
    if any(map(scale.solves, scores)) and scale.span:
        return True
    if scale.span and scale.higher_is_better and max(scores) <= scale.best - FLOOR * scale.span:
        return False
    if None not in (above_chance := list(map(_beats_chance, outputs))):
        return any(above_chance)
    perplexities = [[value for _, value in log.curve("valid", "perplexity")] for log in logs]
    perplexities = [list(scores)] if metric == "perplexity" else perplexities
    if all(perplexities) and "target" in run.tokenizers:
        uniform = run.tokenizers["target"].vocabulary.size
        if not 0.5 * uniform < (best := min(map(min, perplexities))) < 0.95 * uniform:
            return best <= 0.5 * uniform
    pretrained = run.recipe.options.init is not None
    return pretrained or not all(map(_has_flat_loss, logs))


def _beats_chance(predictions: Predictions) -> bool | None:
    """Return whether labels agree with their references more than they would if shuffled.

    Return None unless the outputs are labels: a few values, which the references share.
    """
    records = predictions.records
    outputs, references = ([str(each[key]) for each in records] for key in ("output", "reference"))
    given, wanted, count = Counter(outputs), Counter(references), len(records)
    if not 2 <= len(wanted) <= count / 5 or sum(given[label] for label in wanted) < 0.9 * count:
        return None
    chance = sum(given[label] * wanted[label] for label in wanted) / count**2
    agreement = fmean(a == b for a, b in zip(outputs, references, strict=True))
    # The variance of the agreement over shuffles, as in the test of Cohen's kappa.
    skew = sum(given[x] * wanted[x] * (given[x] + wanted[x]) for x in wanted) / count**3
    deviation = math.sqrt(max(chance + chance**2 - skew, 0) / count)
    return agreement > chance + 2.5 * deviation + 1e-9


def _has_flat_loss(log: "RunData") -> bool:
    """Return whether a loss was logged several times, and neither split's ever fell."""
    train, valid = ([value for _, value in log.curve(each, "loss")] for each in ("train", "valid"))
    if max(len(train), len(valid)) < MIN_VALIDATIONS:
        return False
    train_fell = bool(train) and fmean(train[len(train) // 2 :]) < train[0] - 0.03 * abs(train[0])
    valid_fell = bool(valid) and min(valid) < valid[0] - 0.01 * abs(valid[0])
    return not (train_fell or valid_fell)


def steps_to_solve(logs: Sequence["RunData"], metric: str, split: str, scale: Scale) -> int | None:
    """Return the median step at which the runs that solve the task were first seen to.

    If validation measured only the loss, that is the step of the weights that were kept.
    """
    steps = []
    for log in logs:
        if not scale.solves(log.folder.scores()[split].get(metric, math.nan)):
            continue
        solved = [step for step, score in log.curve("valid", metric) if scale.solves(score)]
        kept = sorted(log.curve("valid", "loss"), key=lambda point: point[1])
        steps += solved[:1] or [step for step, _ in kept[:1]]
    return int(median_low(steps)) if steps else None


@dataclass(frozen=True)
class Leads:
    """An arm's lead over another in `metric`, at 50%, 75%, 90% and 100% of training."""

    metric: str
    half: float
    three_quarters: float
    late: float
    final: float

    @property
    def drift(self) -> float:
        """The change to expect from half as much training again, if it slows as it has so far."""
        before, last = self.three_quarters - self.half, self.final - self.three_quarters
        ratio = last / before if 0 <= last * before < before**2 else 1.0
        return last * (ratio + ratio**2)

    def are_crossing(self, direction: int) -> bool:
        """Return whether a lead of this sign was only just taken, or is about to be lost."""
        late, final, projected = (
            direction * each for each in (self.late, self.final, self.final + self.drift)
        )
        return final > 0 and min(late, projected) < 0


def leads(
    arm: Sequence["RunData"], rival: Sequence["RunData"], metric: str, scale: Scale
) -> Leads | None:
    """Compare two arms' validation curves: the metric's, or else the loss's, or else none."""
    for name, sign in ((metric, scale.sign), ("loss", -1)):
        ours, theirs = (_best_so_far(logs, name, sign) for logs in (arm, rival))
        if ours is not None and theirs is not None:
            return Leads(name, *(ours - theirs).tolist())
    return None


def _best_so_far(logs: Sequence["RunData"], name: str, sign: int) -> Array | None:
    """Return the runs' mean best score by each of the points of `Leads`, with higher as better."""
    found = []
    for log in logs:
        if len(curve := log.curve("valid", name)) < MIN_VALIDATIONS:
            return None
        steps, values = np.array(curve).T
        points = steps[-1] * np.array([0.5, 0.75, 0.9, 1])
        found.append(np.interp(points, steps, np.maximum.accumulate(sign * values)))
    mean: Array = np.mean(found, 0)
    return mean
