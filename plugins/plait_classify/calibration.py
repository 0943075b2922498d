"""Fits probabilities and thresholds to a validation split, and measures the calibration error.

Each fit has a prior, so that a few records, or a rare label, move the result only a little.
"""

import numpy as np
from numpy.typing import NDArray

from plait_classify.targets import Array

Flags = NDArray[np.bool_]

MIN_RECORDS = 20
"""With fewer validation records than this, no temperature is fitted."""
MAX_LOG_SCALE = 5.0
BINS = 15

SCALE_PRIOR, OFFSET_PRIOR = 1.5, 3.0
"""The prior's standard deviation for the log of a shared scale, and for a shared offset."""
LABEL_SCALE_PRIOR, LABEL_OFFSET_PRIOR = 0.25, 1.0
"""The same for each label's difference from the shared values."""
POOLED_POSITIVES = 10
"""The threshold that all labels share counts for this many of a label's own records."""
THRESHOLD_PRIOR = 1.0
"""Moving a threshold by d logits must gain this · d² / (the label's records) in F1."""


def fit_temperature(logits: Array, gold: NDArray[np.intp], fewest: int = MIN_RECORDS) -> float:
    """Return the T for which softmax(logits / T) best predicts `gold` (Guo et al. 2017).

    As in Platt (1999), the target is (N + 1) / (N + 2) and not 1. Otherwise, a split with no
    mistake would drive T to 0.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    count, classes = logits.shape
    if count < fewest:
        return 1.0
    right = logits[np.arange(count), gold]
    others = (logits.sum(1) - right) / (classes - 1)
    target = float((right + (others - right) / (count + 2)).sum())

    def loss(log_scale: float) -> float:
        scale = np.exp(log_scale)
        prior = (log_scale / SCALE_PRIOR) ** 2 / 2
        return float(logsumexp(scale * logits, axis=1).sum() - scale * target + prior)

    found = minimize_scalar(loss, bounds=(-MAX_LOG_SCALE, MAX_LOG_SCALE), method="bounded")
    return float(np.exp(-found.x))


def fit_sigmoids(logits: Array, gold: Flags) -> tuple[Array, Array]:
    """Return each label's a > 0 and b, for which sigmoid(a · logit + b) best predicts `gold`.

    This is Platt scaling, with each label's values drawn towards those that all labels share.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    labels, positives = logits.shape[1], int(gold.sum())
    if positives in (0, gold.size):
        return np.ones(labels), np.zeros(labels)
    targets = np.where(gold, (positives + 1) / (positives + 2), 1 / (gold.size - positives + 2))
    # Scaling about the boundary between the two sides leaves the offset little to make up for.
    pivot = (logits[gold].mean() + logits[~gold].mean()) / 2
    centred = logits - pivot
    deviations = np.array(
        [
            [SCALE_PRIOR, *[LABEL_SCALE_PRIOR] * labels],
            [OFFSET_PRIOR, *[LABEL_OFFSET_PRIOR] * labels],
        ]
    )

    def unpack(standard: Array) -> tuple[Array, Array]:
        values = standard.reshape(2, -1) * deviations
        log_scale, offset = values[:, :1] + values[:, 1:]
        return np.exp(log_scale), pivot + offset

    def loss(standard: Array) -> tuple[float, Array]:
        scale, offset = unpack(standard)
        fitted = scale * centred + offset
        errors = expit(fitted) - targets
        by_label = np.stack([(errors * centred).sum(0) * scale, errors.sum(0)])
        gradient = np.column_stack([by_label.sum(1), by_label]) * deviations
        total = (np.logaddexp(0, fitted) - targets * fitted).sum() + standard @ standard / 2
        return float(total), gradient.ravel() + standard

    bounds = [(-MAX_LOG_SCALE, MAX_LOG_SCALE)] * deviations.size
    found = minimize(
        loss,
        np.zeros(deviations.size),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"ftol": 1e-7},
    )
    scale, offset = unpack(found.x)
    return scale, offset - scale * pivot


def fit_thresholds(logits: Array, gold: Flags) -> Array:
    """Return the probability at which to give each label, for the best F1.

    `logits` are calibrated, so a label's best threshold is half of its best F1 (Lipton et al.
    2014). That is a steadier estimate than the threshold that happens to score best, and is the
    prior here. For a rare label, the prior is nearer the one threshold that suits all labels best.
    """
    from scipy.special import expit, logit

    support = gold.sum(0)
    if not support.any():
        return np.full(len(support), 0.5)
    grid = np.linspace(-7, 3, 201)
    hits, given = _counts_above(grid, logits, gold)
    f1 = 2 * hits / np.maximum(given + support, 1)
    macro = f1[:, support > 0].mean(1)
    shared = min(grid[macro >= macro.max() - 1e-9], key=abs)
    own = support / (support + POOLED_POSITIVES)
    distance = grid[:, None] - logit(own * f1.max(0) / 2 + (1 - own) * expit(shared))
    scores = f1 - THRESHOLD_PRIOR * distance**2 / np.maximum(support, 1)
    return np.asarray(expit(grid[scores.argmax(0)]))


def fallback_threshold(logits: Array, gold: Flags) -> float:
    """Return one threshold for all labels from training records: 0.5, unless a lower one is better.

    A model is surer of those records than of new ones, so they cannot show a higher one to be safe.
    """
    from scipy.special import expit

    grid = np.linspace(0, -7, 141)
    hits, given = _counts_above(grid, logits, gold)
    return float(expit(grid[(hits.sum(1) / np.maximum(given.sum(1) + gold.sum(), 1)).argmax()]))


def _counts_above(grid: Array, logits: Array, gold: Flags) -> tuple[Array, Array]:
    """Return the true positives and the predictions [thresholds, labels] at each threshold."""

    def above(values: Array) -> NDArray[np.intp]:
        return len(values) - np.searchsorted(np.sort(values), grid)

    hits = [above(own[marked]) for own, marked in zip(logits.T, gold.T, strict=True)]
    return np.array(hits, float).T, np.array([above(own) for own in logits.T], float).T


def calibration_statistics(
    examples: int, rows: NDArray[np.intp], probabilities: Array, correct: Flags
) -> Array:
    """Return a row for each example: in each bin, probability minus correctness, and then a count.

    There is one entry in `rows`, `probabilities` and `correct` for each label that was predicted.
    """
    statistics = np.zeros((examples, BINS + 1))
    bins = np.clip(np.ceil(np.nan_to_num(probabilities) * BINS).astype(int) - 1, 0, BINS - 1)
    np.add.at(statistics, (rows, bins), probabilities - correct)
    statistics[:, BINS] = np.bincount(rows, minlength=examples)
    return statistics


def calibration_error(totals: Array) -> float:
    """Return the expected calibration error (Naeini et al. 2015), from 0 to 100."""
    return float(100 * np.abs(totals[:-1]).sum() / max(totals[-1], 1))
