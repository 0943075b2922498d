"""Confidence intervals of one run's scores, from a bootstrap over groups of examples.

They say how far a score might be from the model's score on all text of the same kind. They do not
say how far another seed's score would be, which is the question of a study.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.evaluate import Predictions
from plait.groups import Groups, groups_of_predictions
from plait.interfaces import RunContext
from plait.interfaces.task import Statistics

Interval = tuple[float, float]
Array = NDArray[np.float64]

LEVEL = 0.95
RESAMPLES = 1000
MAX_GROUPS = 5000
"""More groups are merged at random into this many, which keeps the variance and bounds the cost."""
LOW, HIGH = "_ci_low", "_ci_high"
"""The suffixes of an interval's ends among the scores. Numbers stay numbers in that dict."""
UNBOUNDED = (-math.inf, math.inf)


def interval_scores(run: RunContext, split: str, predictions: Predictions) -> dict[str, float]:
    """Return the ends of the interval of each of the task's metrics, as entries of its scores."""
    if not predictions.records:
        return {}
    task, groups, found = run.task, groups_of_predictions(run, split, predictions), {}
    for name, rows in predictions.statistics.items():
        own = groups if rows.shape[0] == len(groups) else np.arange(rows.shape[0])
        limits = task.metric_ranges.get(name, UNBOUNDED)
        if ends := interval(rows, partial(task.score, name), own, limits):
            found[name + LOW], found[name + HIGH] = ends
    return found


def metrics_in(scores: Mapping[str, Any]) -> dict[str, tuple[float, Interval | None]]:
    """Return each metric in a split's scores, with its interval if it has one."""
    return {
        name: (value, (scores[name + LOW], scores[name + HIGH]) if name + LOW in scores else None)
        for name, value in scores.items()
        if isinstance(value, float) and not name.endswith((LOW, HIGH))
    }


def interval(
    rows: Statistics, score: Callable[[Array], float], groups: Groups, limits: Interval = UNBOUNDED
) -> Interval | None:
    """Return the interval of the score of `rows`, or None if they cannot give one.

    Plain percentiles are too narrow for few groups, and have no width at a perfect score. So:

    - A score between two limits is treated as a proportion p, and gets Wilson's interval for the
      effective sample size p(1 - p) / variance, as in surveys of clusters (Kish 1965). Where no
      resample differs, that size is the number of groups.
    - A score with only a lower limit gets Student's interval for the log of its distance from it.
    - Any other gets percentiles, expanded to Student's quantile (Hesterberg 2015).
    """
    from scipy import special

    # An example with no counts, such as one with no label, is no evidence.
    sizes = np.bincount(groups, np.asarray(abs(rows).sum(1)) > 0)
    observed, (low, high) = score(rows.sum(0)), limits
    if not (math.isfinite(observed) and sizes.any()):
        return None
    count = float(sizes.sum() ** 2 / np.square(sizes).sum())  # fewer, if their sizes are uneven
    resampled = _resample(rows, score, groups)
    varies = len(resampled) > 1 and np.ptp(resampled) > 1e-9 * max(abs(observed), 1)
    # A bootstrap of G groups underestimates their variance by a factor of (G - 1) / G.
    dof, tail = max(count - 1, 1), (1 + LEVEL) / 2
    quantile = special.stdtrit(dof, tail) * math.sqrt(1 + 1 / dof)

    if math.isfinite(high - low):
        share = min(max((observed - low) / (high - low), 0), 1)
        weight = special.ndtri(tail) ** 2 / count
        if varies and 1e-9 < share < 1 - 1e-9:
            weight = (quantile * resampled.std() / (high - low)) ** 2 / (share * (1 - share))
        margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
        shares = (share + weight / 2 + np.array([-margin, margin])) / (1 + weight)
        ends = np.clip(low + (high - low) * shares, low, high)
    elif not varies:
        return None
    elif math.isfinite(low) and observed > low:
        margin = quantile * np.log(resampled[resampled > low] - low).std()
        ends = low + (observed - low) * np.exp(np.clip([-margin, margin], -100, 100))
    else:
        ends = np.quantile(resampled, special.ndtr([-quantile, quantile]))
    return float(min(ends[0], observed)), float(max(ends[1], observed))


def _resample(rows: Statistics, score: Callable[[Array], float], groups: Groups) -> Array:
    """Return the score of each resample that has one. The same rows give the same resamples."""
    from scipy.sparse import csr_array

    generator, count = np.random.default_rng(0), int(groups.max()) + 1
    if count > MAX_GROUPS:
        groups, count = generator.permutation(count)[groups] % MAX_GROUPS, MAX_GROUPS
    membership = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    totals = (membership @ rows).T
    counted = np.asarray(abs(totals).sum(0)) > 0
    scores = []
    with np.errstate(all="ignore"):
        for _ in range(RESAMPLES):
            weights = np.bincount(generator.integers(count, size=count), minlength=count)
            if weights @ counted:
                scores.append(score(totals @ weights))
    return np.array(scores)[np.isfinite(scores)]
