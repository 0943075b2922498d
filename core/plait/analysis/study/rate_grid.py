"""Finds the arms of a study that differ only in their learning rate, where that is an axis."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from plait.analysis.study.results import ArmResult, StudyResult

RATE_KEY = re.compile(r"train\.(.+\.)?(lr|learning_rate)")


@dataclass(frozen=True)
class RateCurve:
    """One variant's scored arms, by learning rate. `name` is theirs without the rate."""

    name: str
    arms: dict[float, ArmResult]
    best: ArmResult

    @property
    def best_rate(self) -> float:
        return next(rate for rate, arm in self.arms.items() if arm is self.best)


def rate_curves(study: StudyResult) -> list[RateCurve]:
    """Return the variants that ran at several rates, the baseline's first, if it is among them."""
    variants: defaultdict[tuple[str, ...], dict[float, ArmResult]] = defaultdict(dict)
    for arm in study.arms:
        if rate := next(_rates(arm.overrides), None):
            lines = {line.partition(":")[0]: line for line in arm.differences}
            chosen = lines.keys() - arm.tuned.keys() - arm.matched.keys()
            others = [lines[key] for key in chosen if not RATE_KEY.fullmatch(key)]
            variants[tuple(sorted(others))].setdefault(rate, arm)
    if len(variants[()]) < 2:
        return []
    sign, curves = 1 if study.higher_is_better else -1, []
    for rest, arms in variants.items():
        means = {rate: arm.mean for rate, arm in arms.items() if arm.mean is not None}
        means = {rate: mean for rate, mean in means.items() if math.isfinite(mean)}
        if not (means or rest):
            return []
        if means and len(arms) > 1:
            best = arms[max(means, key=lambda rate: sign * means[rate])]
            parts = [each for each in best.name.split(", ") if not _names_a_rate(each)]
            name = ", ".join(parts) or "baseline"
            curves.append(RateCurve(name, dict(sorted(arms.items())), best))
    return sorted(curves, key=lambda each: not any(a is study.arms[0] for a in each.arms.values()))


def main_arms(study: StudyResult) -> list[ArmResult]:
    """Return the arms to conclude from: all but the baseline, each at its best learning rate."""
    if len(curves := rate_curves(study)) < 2:
        return study.arms[1:]
    swept = {id(arm) for curve in curves for arm in curve.arms.values()}
    return [each.best for each in curves[1:]] + [a for a in study.arms[1:] if id(a) not in swept]


def edge_notes(study: StudyResult) -> list[str]:
    """Return a note for each variant whose best rate is its lowest or its highest."""
    curves = rate_curves(study)
    return [
        f"The best learning rate of {curve.name}, {curve.best_rate:g}, is the {end} that was "
        "tried, so it may do better outside the grid."
        for curve in (curves if len(curves) > 1 else [])
        for end, rate in (("lowest", min(curve.arms)), ("highest", max(curve.arms)))
        if rate == curve.best_rate
    ]


def _names_a_rate(part: str) -> bool:
    return bool(RATE_KEY.fullmatch(part.partition("=")[0]))


def _rates(overrides: Mapping[str, Any], above: str = "") -> Iterator[float]:
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            yield from _rates(value, f"{above}{key}.")
        elif isinstance(value, int | float) and RATE_KEY.fullmatch(f"{above}{key}"):
            yield float(value)
