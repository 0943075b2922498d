"""Significance tests that treat both the seeds and the evaluation examples as random samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from plait.groups import Groups
from plait.interfaces.task import Statistics

RESAMPLES = 1000
ALPHA = 0.05
FEW_GROUPS = 10
MIN_P = 1e-12
ZERO_VARIANCE = 1e-20
"""A variance this small is rounding error."""
Array = NDArray[np.float64]
Limits = tuple[float, float]
UNLIMITED: Limits = (-math.inf, math.inf)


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

    @classmethod
    def mean(cls, folds: Sequence["Sample"], shares: Array) -> "Sample":
        """Return the weighted mean of samples with the same seeds and different examples."""
        return cls(
            np.tensordot(shares, [each.observed for each in folds], 1),
            np.tensordot(shares, [each.resampled for each in folds], 1),
            sum(each.groups for each in folds),
        )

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
class StandardError:
    """The uncertainty of a mean score or of a difference, from its seeds and its examples."""

    seed_variances: tuple[float, ...]
    """One for each independent sample of `seeds` seeds."""
    seeds: tuple[int, ...]
    example_variance: float
    group_dof: float

    @classmethod
    def of(cls, sample: Sample, minus: Sample | None = None) -> "StandardError":
        """The variance is V_seeds + max(0, V_examples - V_joint).

        V_joint, the seeds' disagreement on individual examples, is part of both other terms.
        """
        samples = [sample, minus] if minus else [sample]
        means = sample.resampled.mean(0) - (minus.resampled.mean(0) if minus else 0)
        seed_variances = tuple(each.seed_variance for each in samples)
        # If the seeds tie by chance, as accuracies can, their variance holds none of V_joint.
        varies = sum(seed_variances) > ZERO_VARIANCE
        joint = sum(each.joint_variance for each in samples) if varies else 0.0
        # A bootstrap of G groups underestimates their variance by a factor of (G - 1) / G.
        group_dof = max(min(each.groups for each in samples) - 1, 1)
        example_variance = max(0.0, float(means.var()) - joint) * (1 + 1 / group_dof)
        seeds = tuple(len(each.observed) for each in samples)
        return cls(seed_variances, seeds, example_variance, group_dof)

    def with_seeds(self, seeds: int) -> "StandardError":
        """Return the error to expect from this many seeds."""
        pairs = zip(self.seed_variances, self.seeds, strict=True)
        variances = tuple(variance * now / seeds for variance, now in pairs)
        return replace(self, seed_variances=variances, seeds=(seeds,) * len(variances))

    def _terms(self) -> list[tuple[float, float]]:
        """Return independent terms, as (variance, Satterthwaite's degrees of freedom).

        One sample of a few seeds or groups has too few degrees of freedom for Satterthwaite's
        approximation, whose false positive rate then reaches 13%. So those stay apart.
        """
        seed_variance = sum(self.seed_variances)
        if (variance := seed_variance + self.example_variance) < ZERO_VARIANCE:
            return []
        pairs = zip(self.seed_variances, self.seeds, strict=True)
        denominator = sum(each**2 / max(seeds - 1, 1) for each, seeds in pairs)
        few = len(self.seeds) == 1 or self.group_dof < FEW_GROUPS - 1
        if few and seed_variance > ZERO_VARIANCE:
            seed_dof = seed_variance**2 / denominator
            return [(seed_variance, seed_dof), (self.example_variance, self.group_dof)]
        denominator += self.example_variance**2 / self.group_dof
        return [(variance, variance**2 / denominator if denominator else math.inf)]

    def half_width(self, level: float) -> float:
        """Return half the width of the interval that misses the truth with probability `level`.

        Each term has its own t quantile (Banerjee 1961).
        """
        from scipy.special import stdtrit

        return math.hypot(
            *(stdtrit(dof, level / 2) * math.sqrt(variance) for variance, dof in self._terms())
        )

    def p_value(self, delta: float) -> float:
        from scipy import optimize, special

        if not (terms := self._terms()):
            return float(abs(delta) < 1e-10)
        if len(terms) == 1:
            [(variance, dof)] = terms
            return float(2 * special.stdtr(dof, -abs(delta) / math.sqrt(variance)))
        if self.half_width(MIN_P) <= abs(delta):
            return 0.0
        if self.half_width(1) >= abs(delta):
            return 1.0
        return float(optimize.brentq(lambda p: self.half_width(p) - abs(delta), MIN_P, 1))


@dataclass(frozen=True)
class Comparison:
    """An arm's difference from a baseline. `means` and `errors` are each one's own, in order."""

    delta: float
    error: StandardError
    means: tuple[float, float]
    errors: tuple[StandardError, StandardError]
    limits: Limits

    @property
    def p_value(self) -> float:
        return self.error.p_value(self.delta)

    @property
    def interval(self) -> Limits:
        width = self.error.half_width(ALPHA)
        return self.possible((self.delta - width, self.delta + width), ALPHA)

    def possible(self, interval: Limits, level: float) -> Limits:
        """Cut an interval of the difference to what the metric's limits allow.

        The arm cannot lead by more than the room above the low end of the baseline's own interval,
        or below the high end of its own. The converse holds too. No cut ever excludes 0.
        """
        low, high = self.limits
        if math.isinf(low) and math.isinf(high):
            return interval
        widths = [error.half_width(level) for error in self.errors]
        (arm_low, arm_high), (base_low, base_high) = (
            (max(low, mean - width), min(high, mean + width))
            for mean, width in zip(self.means, widths, strict=True)
        )
        return (
            min(self.delta, max(interval[0], low - base_high, arm_low - high)),
            max(self.delta, min(interval[1], high - base_low, arm_high - low)),
        )


def compare(
    arm: Sample, baseline: Sample, *, paired: bool = False, limits: Limits = UNLIMITED
) -> Comparison:
    """Compare two arms by Welch's t-test over seeds, with a bootstrap of the examples.

    If each seed has the same weights in both arms, set `paired`, and the test uses the difference
    for each seed. `limits` are the metric's lowest and highest possible scores.
    """
    # A resample may have no score, as a correlation has none when all its values are equal.
    scored = np.isfinite(np.concatenate([arm.resampled, baseline.resampled])).all(0)
    arm, baseline = (replace(each, resampled=each.resampled[:, scored]) for each in (arm, baseline))
    means = float(arm.observed.mean()), float(baseline.observed.mean())
    return Comparison(
        means[0] - means[1],
        StandardError.of(arm - baseline) if paired else StandardError.of(arm, baseline),
        means,
        (StandardError.of(arm), StandardError.of(baseline)),
        limits,
    )


def sequential_level(seeds: int) -> float:
    """Return the significance level for a verdict from this many seeds.

    This is a group-sequential boundary (alpha spending). Of the studies of a true null that are
    tested after every added seed, fewer than ALPHA ever cross it. Most is spent at the default of
    three seeds. The levels sum to more than ALPHA, because successive tests share most of their
    seeds: the constants are set by simulation, which the tests repeat.
    """
    return {2: 0.003, 3: 0.02}.get(seeds, 0.025 / seeds**1.2)


@cache
def shares_p_value(solved: int, others_solved: int, seeds: int) -> float:
    """Test whether two arms solve a task equally often, by Barnard's exact test."""
    from scipy.stats import barnard_exact

    table = [[solved, others_solved], [seeds - solved, seeds - others_solved]]
    return float(barnard_exact(table).pvalue)


def significant(p_value: float | None) -> bool:
    return p_value is not None and p_value < ALPHA


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple comparisons by the Holm-Bonferroni method (Holm 1979)."""
    corrected, floor = list(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        floor = corrected[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return corrected
