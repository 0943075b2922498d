"""Scores for numbers. A gold value of NaN leaves its example out.
Labels that are numbers.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from plait import PlaitError
from plait_classify.targets import PLACEHOLDERS, Array, LabelHead, Marks, SigmoidHead, Targets


def parse_number(label: str) -> float:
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


def correlation_statistics(answers: Array, gold: Array) -> dict[str, Array]:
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


def correlation_score(metric: str, totals: Array) -> float:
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


class Scale(Targets):
    metrics = {"pearson": True, "spearman": True, "mse": False}

    def __init__(self, learned: Mapping[str, Any], *, sigmoid: bool = False) -> None:
        self.learned, self.sigmoid = learned, sigmoid

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        numbers = np.fromiter(map(parse_number, labels), float)
        return {"mean": float(numbers.mean()), "deviation": float(numbers.std())}

    def placeholders(self, labels: Collection[str]) -> set[str]:
        """-1 may be a real value, unless it is the only one."""
        return set(labels) if all(each.strip() in PLACEHOLDERS for each in labels) else set()

    def head(self, input_dim: int, dropout: float) -> LabelHead:
        if self.sigmoid:
            return SigmoidHead(input_dim, 1, dropout)
        head = LabelHead(input_dim, 1, dropout)
        head.unit = 2.0 ** round(math.log2(self.learned.get("deviation") or 1))
        nn.init.constant_(head.bias, self.learned.get("mean", 0.0) / head.unit)
        return head

    def encode(self, label: str) -> list[float]:
        return [parse_number(label)] if label.strip() else []

    def answer(self, outputs: Tensor | None) -> dict[str, Any]:
        if outputs is None:
            return {"output": "", "value": None}
        return {"output": f"{float(outputs):.6g}", "value": float(outputs)}

    def predictions(self, outputs: Tensor) -> Array:
        return outputs[:, 0].double().numpy()

    def mark(self, predictions: Array, labels: Sequence[str]) -> Marks:
        gold = np.array([parse_number(label) for label in labels])
        outputs = [f"{each:.6g}" for each in predictions]
        return Marks(list(labels), outputs, correlation_statistics(predictions, gold))

    def score(self, metric: str, totals: Array) -> float:
        return correlation_score(metric, totals)
