"""Scores for numbers. A gold value of NaN leaves its example out."""

import math

import numpy as np

from plait import PlaitError
from plait_classify.targets import Array


def number(label: str) -> float:
    """A label's value, and NaN for an empty one."""
    if not label.strip():
        return math.nan
    try:
        value = float(label)
    except ValueError:
        value = math.nan
    if not abs(value) <= np.finfo(np.float32).max:
        raise PlaitError(
            f"the label {label!r:.60} is not a number, and this task needs one. Check the `label` "
            "column, and write decimals with a point and nothing between thousands: 1234.5."
        )
    return value


def statistics(answers: Array, gold: Array) -> dict[str, Array]:
    """A row an example. Ranks are taken once, in the whole split, so that their rows sum too."""
    from scipy.stats import rankdata

    known = ~np.isnan(gold)
    x, y = answers[known], gold[known]
    found = {
        "pearson": _moments(x, y),
        "spearman": _moments(rankdata(x), rankdata(y)),
        "mse": np.stack([np.ones_like(x), (x - y) ** 2], axis=1),
    }
    rows = {name: np.zeros((len(gold), each.shape[1])) for name, each in found.items()}
    for name, each in found.items():
        rows[name][known] = each
    return rows


def score(metric: str, totals: Array) -> float:
    """Correlations run from -100 to 100, and are 0 where one side is constant."""
    means = totals[1:] / max(totals[0], 1)
    if metric == "mse":
        return float(means[0])
    x, y, xx, yy, xy = means
    if min(xx - x * x, yy - y * y) < 1e-12:
        return 0.0
    return float(100 * (xy - x * y) / math.sqrt((xx - x * x) * (yy - y * y)))


def _moments(x: Array, y: Array) -> Array:
    # Standardised, which changes no correlation, so that the sums lose no precision.
    x, y = ((each - each.mean()) / (each.std() or 1) for each in (x, y))
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)
