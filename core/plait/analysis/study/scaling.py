"""Fits loss against training compute, and compares arms by the compute that a loss takes.

The law is L(C) = E + A · C^-α (Kaplan et al. 2020; Hoffmann et al. 2022). Three sizes fix its
three constants exactly, and leave no measure of the error. So the fit is a posterior distribution,
in which a size's mean loss misses the law in three ways: by the noise of its seeds; by an error of
its own, such as a learning rate between two points of the grid; and by a bend that all sizes share,
since real curves are power laws only in part. The bend grows quickly beyond the measured sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from plait.analysis.study.statistics import ALPHA, Array

MIN_SIZES = 3
PROPOSALS, DRAWS = 40_000, 4000
EXPONENTS = (0.01, 1.5)
"""The prior of α is log-uniform between these."""
MISFIT = 0.02
"""The prior scale of a size's own error and of the bend, as a share of the whole fall in loss."""


@dataclass(frozen=True)
class ScalingLaw:
    """Draws from the posterior of L(C) = floor + excess · (C / unit)^-exponent.

    Attributes:
        bend: the multiple of t² - 1 that is added, where t is log compute, scaled to run from -1
            at the smallest size to 1 at the largest, whose compute is `span` times as much.
        error: the standard deviation of a size's mean loss around the law.
    """

    floor: Array
    excess: Array
    exponent: Array
    bend: Array
    error: Array
    unit: float
    span: float

    @classmethod
    def fit(cls, flops: Sequence[float], losses: Sequence[Sequence[float]]) -> "ScalingLaw | None":
        """Fit each size's compute and its seeds' losses. Return None if the loss does not fall."""
        generator = np.random.default_rng(0)
        compute, means = np.array(flops) / min(flops), np.array([*map(np.mean, losses)])
        if len(set(flops)) < MIN_SIZES or np.polyfit(np.log(compute), means, 1)[0] >= 0:
            return None
        exponent = np.exp(generator.uniform(np.log(EXPONENTS[0]), np.log(EXPONENTS[1]), PROPOSALS))
        own_error, bend = MISFIT * np.ptp(means) * generator.standard_t(3, (2, PROPOSALS))
        straight = means - bend[:, None] * _bent(compute, compute.max())
        variance = own_error**2 + _variance_of_means(losses, generator) + 1e-12

        # Given the exponent and the variance, the law is a line in x, from x = 1 at the smallest
        # size to x = 0 at the largest. Its likelihood and its posterior have closed forms.
        powers = compute ** -exponent[:, None]
        last = powers.min(1)
        x = (powers - last[:, None]) / (1 - last[:, None])
        centred = x - x.mean(1, keepdims=True)
        spread, sizes = np.square(centred).sum(1), len(means)
        slope, level = (centred * straight).sum(1) / spread, straight.mean(1)
        residuals = np.square(straight - level[:, None] - slope[:, None] * centred).sum(1)
        log_weights = -(residuals / variance + (sizes - 2) * np.log(variance) + np.log(spread)) / 2
        slope += generator.standard_normal(PROPOSALS) * np.sqrt(variance / spread)
        level += generator.standard_normal(PROPOSALS) * np.sqrt(variance / sizes)
        excess = slope / (1 - last)
        floor = level - excess * powers.mean(1)

        if not (allowed := (excess > 0) & (floor >= 0)).any():
            return None
        weights = np.where(
            allowed, np.exp(np.minimum(log_weights - log_weights[allowed].max(), 0)), 0
        )
        kept = generator.choice(PROPOSALS, DRAWS, p=weights / weights.sum())
        draws = floor[kept], excess[kept], exponent[kept], bend[kept], np.sqrt(variance[kept])
        return cls(*draws, min(flops), compute.max())

    def loss(self, flops: ArrayLike) -> Array:
        """Return each draw's loss [DRAWS, ...] at the given compute."""
        relative = np.asarray(flops, dtype=np.float64)[..., None] / self.unit
        law = self.floor + self.excess * relative**-self.exponent
        return np.moveaxis(np.maximum(law + self.bend * _bent(relative, self.span), 0), -1, 0)

    def predict(self, flops: float) -> tuple[float, tuple[float, float]]:
        """Return the mean loss that a new size would have, and its 95% prediction interval."""
        noise = np.random.default_rng(1).standard_normal(DRAWS) * self.error
        return median_and_interval(np.maximum(self.loss(flops) + noise, 0))

    def compute_for(self, loss: float) -> Array:
        """Return each draw's FLOPs to reach `loss` by the law, or infinity below its floor."""
        with np.errstate(divide="ignore", over="ignore"):
            ratio = self.excess / np.maximum(loss - self.floor, 0)
            return self.unit * ratio ** (1 / self.exponent)


def compute_multiplier(
    arm: ScalingLaw, baseline: ScalingLaw, loss: float
) -> tuple[float, tuple[float, float]]:
    """Return the baseline's compute to reach `loss` divided by the arm's, with its 95% interval."""
    theirs = np.random.default_rng(2).permutation(baseline.compute_for(loss))
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = theirs / arm.compute_for(loss)
    # Where neither reaches the loss, the ratio could be anything.
    unknown = np.isnan(ratios)
    ratios[unknown] = np.resize([0, np.inf], unknown.sum())
    return median_and_interval(ratios)


def median_and_interval(draws: Array) -> tuple[float, tuple[float, float]]:
    low, median, high = np.quantile(draws, [ALPHA / 2, 0.5, 1 - ALPHA / 2], method="nearest")
    return float(median), (float(low), float(high))


def _bent(relative: Array, span: float) -> Array:
    bent: Array = (2 * np.log(relative) / np.log(span) - 1) ** 2 - 1
    return bent


def _variance_of_means(
    losses: Sequence[Sequence[float]], generator: np.random.Generator
) -> Array | float:
    """Draw the variance of a mean over seeds, pooled over the sizes."""
    if not (dof := sum(len(each) - 1 for each in losses)):
        return 0.0
    squares = sum(float(np.var(each)) * len(each) for each in losses)
    return squares / generator.chisquare(dof, PROPOSALS) / min(map(len, losses))
