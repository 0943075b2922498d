"""Significance tests that treat both the seeds and the evaluation examples as random samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from plait.groups import Groups
from plait.interfaces.task import Statistics

RESAMPLES = 1000
ALPHA = 0.05
FEW_GROUPS = 10
ZERO_VARIANCE = 1e-20
"""A variance this small is rounding error."""
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Sample:
    """An arm's scores: `observed` [seeds], and `resampled` [seeds, RESAMPLES] over examples."""

    observed: Array
    resampled: Array
    groups: float = math.inf
    """The effective number of independent groups of examples: (Σ size)² / Σ size² (Kish)."""

    @classmethod
    def draw(
        cls,
        runs: Sequence[Statistics],
        score: Callable[[Array], float],
        seed: int,
        groups: Groups | None = None,
    ) -> "Sample":
        """Bootstrap whole `groups`, or else examples. `runs` holds each seed's statistics.

        Arms that are given the same `seed` and `groups` get the same resamples, which pairs them.
        """
        groups = np.arange(runs[0].shape[0]) if groups is None else groups
        generator, count = np.random.default_rng(seed), len(sizes := np.bincount(groups))
        resampled = np.empty((len(runs), RESAMPLES))
        for column in range(RESAMPLES):
            weights = np.bincount(generator.integers(count, size=count), minlength=count)[groups]
            with np.errstate(all="ignore"):
                resampled[:, column] = [score(weights @ rows) for rows in runs]
        observed = np.array([score(rows.sum(0)) for rows in runs])
        return cls(observed, resampled, float(sizes.sum() ** 2 / np.square(sizes).sum()))

    def __sub__(self, other: "Sample") -> "Sample":
        groups = min(self.groups, other.groups)
        return Sample(self.observed - other.observed, self.resampled - other.resampled, groups)

    @property
    def seed_variance(self) -> float:
        """The variance of the mean score over seeds. With one seed it is unmeasured: 0."""
        seeds = len(self.observed)
        return float(self.observed.var(ddof=1)) / seeds if seeds > 1 else 0.0

    @property
    def joint_variance(self) -> float:
        """The part of `seed_variance` that is due to seeds disagreeing on individual examples."""
        seeds = len(self.observed)
        deviations = self.resampled - self.resampled.mean(0)
        return float(deviations.var(1).mean()) / (seeds - 1) if seeds > 1 else 0.0


@dataclass(frozen=True)
class Comparison:
    delta: float
    interval: tuple[float, float]
    p_value: float


def compare(arm: Sample, baseline: Sample, *, paired: bool = False) -> Comparison:
    """Compare two arms by Welch's t-test over seeds, with a bootstrap of the examples.

    The variance is V_seeds + max(0, V_examples - V_joint). V_joint, the seeds' disagreement on
    individual examples, is part of both other terms. If each seed has the same weights in both
    arms, set `paired`, and the test uses the difference for each seed.
    """
    from scipy import stats

    # A resample may have no score, as a correlation has none when all its values are equal.
    scored = np.isfinite(np.concatenate([arm.resampled, baseline.resampled])).all(0)
    arm, baseline = (replace(each, resampled=each.resampled[:, scored]) for each in (arm, baseline))
    if paired:
        arm, baseline = arm - baseline, baseline - baseline
    both = (arm, baseline)
    delta = float(arm.observed.mean() - baseline.observed.mean())
    example_variance = float((arm.resampled.mean(0) - baseline.resampled.mean(0)).var())
    # Seeds that disagree on single examples show in both variances, and must count once.
    variance = seed_variance = sum(each.seed_variance for each in both)
    # If the seeds tie by chance, as accuracies can, their variance holds none of it.
    joint = sum(each.joint_variance for each in both) if seed_variance > ZERO_VARIANCE else 0.0
    # A bootstrap of G groups underestimates their variance by a factor of (G - 1) / G.
    group_dof = max(min(each.groups for each in both) - 1, 1)
    example_variance = max(0.0, example_variance - joint) * (1 + 1 / group_dof)
    variance += example_variance
    if variance < ZERO_VARIANCE:
        return Comparison(delta, (delta, delta), float(abs(delta) < 1e-10))

    # Satterthwaite's degrees of freedom are variance² / denominator.
    denominator = sum(each.seed_variance**2 / max(len(each.observed) - 1, 1) for each in both)
    if seed_variance > ZERO_VARIANCE and (paired or group_dof < FEW_GROUPS - 1):
        return _banerjee(
            delta, (seed_variance, seed_variance**2 / denominator), (example_variance, group_dof)
        )
    denominator += example_variance**2 / group_dof
    distribution = stats.t(variance**2 / denominator) if denominator else stats.norm()
    error = math.sqrt(variance)
    margin = float(distribution.ppf(1 - ALPHA / 2)) * error
    p_value = float(2 * distribution.sf(abs(delta) / error))
    return Comparison(delta, (delta - margin, delta + margin), p_value)


def _banerjee(delta: float, *terms: tuple[float, float]) -> Comparison:
    """Combine terms (variance, degrees of freedom), each with its own t quantile (Banerjee 1961).

    One sample of a few seeds or groups has too few degrees of freedom for Satterthwaite's
    approximation, whose false positive rate then reaches 13%.
    """
    from scipy import optimize, stats

    def margin(level: float) -> float:
        return math.hypot(
            *(stats.t.isf(level / 2, dof) * math.sqrt(variance) for variance, dof in terms)
        )

    min_p, p_value = 1e-12, 0.0
    if margin(min_p) > abs(delta):
        tied = margin(1) >= abs(delta)
        p_value = 1.0 if tied else optimize.brentq(lambda p: margin(p) - abs(delta), min_p, 1)
    return Comparison(delta, (delta - margin(ALPHA), delta + margin(ALPHA)), float(p_value))


def significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < ALPHA


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by the Holm-Bonferroni method (Holm 1979)."""
    corrected, floor = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        floor = corrected[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected
