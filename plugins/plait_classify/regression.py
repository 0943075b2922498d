"""Regression targets, and the correlations and squared error that score them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from plait import PlaitError
from plait_classify.targets import PLACEHOLDERS, Array, Comparison, LabelHead, SigmoidHead, Targets


def parse_number(label: str) -> float:
    """Return a label's numeric value, or NaN if it is empty."""
    if not label.strip():
        return math.nan
    try:
        value = float(label)
    except ValueError:
        value = math.nan
    if not abs(value) <= np.finfo(np.float32).max:
        raise PlaitError(
            f"the label {label!r:.60} is not a number, and this task needs one. Check the `label` "
            "column. Use a decimal point and no thousands separator: 1234.5."
        )
    return value


def correlation_statistics(predictions: Array, gold: Array) -> dict[str, Array]:
    """Return per-example moments for each metric. An example whose gold is NaN is not scored.

    Ranks are computed once over the whole split, so that Spearman's rows can be summed too.
    """
    from scipy.stats import rankdata

    known = ~np.isnan(gold)
    x, y = predictions[known], gold[known]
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
    """Return the MSE, or a correlation from -100 to 100, which is 0 if one side is constant."""
    means = totals[1:] / max(totals[0], 1)
    if metric == "mse":
        return float(means[0])
    x, y, xx, yy, xy = means
    if min(xx - x * x, yy - y * y) < 1e-12:
        return 0.0
    return float(100 * (xy - x * y) / math.sqrt((xx - x * x) * (yy - y * y)))


def _moments(x: Array, y: Array) -> Array:
    # Standardising changes no correlation, and keeps the sums from losing precision.
    x, y = ((each - each.mean()) / (each.std() or 1) for each in (x, y))
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)


class Regression(Targets):
    metrics = {"pearson": True, "spearman": True, "mse": False}

    def __init__(self, learned: Mapping[str, Any], *, sigmoid: bool = False) -> None:
        self.learned, self.sigmoid = learned, sigmoid

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        numbers = np.fromiter(map(parse_number, labels), float)
        return {"mean": float(numbers.mean()), "deviation": float(numbers.std())}

    def placeholders(self, labels: Counter[str]) -> set[str]:
        """Treat a label such as -1 as a real value, unless every label looks like a placeholder."""
        return set(labels) if all(each.strip() in PLACEHOLDERS for each in labels) else set()

    def head(self, input_dim: int, dropout: float) -> LabelHead:
        if self.sigmoid:
            return SigmoidHead(input_dim, 1, dropout)
        head = LabelHead(input_dim, 1, dropout)
        head.unit = 2.0 ** round(math.log2(self.learned.get("deviation") or 1))
        head.centre = self.learned.get("mean", 0.0)
        nn.init.constant_(head.bias, head.centre / head.unit)
        return head

    def encode(self, label: str) -> list[float]:
        return [parse_number(label)] if label.strip() else []

    def answers(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [{"output": f"{each:.6g}", "value": each} for each in outputs[:, 0].tolist()]

    def no_answer(self) -> dict[str, Any]:
        return {"output": "", "value": None}

    def tensors(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"values": outputs.squeeze(1)}

    def predictions(self, outputs: Tensor) -> Array:
        return outputs[:, 0].double().numpy()

    def compare(self, predictions: Array, labels: Sequence[str]) -> Comparison:
        gold = np.array([parse_number(label) for label in labels])
        records = [
            {"reference": label, "output": f"{each:.6g}"}
            for label, each in zip(labels, predictions, strict=True)
        ]
        return Comparison(records, correlation_statistics(predictions, gold))

    def score(self, metric: str, totals: Array) -> float:
        return correlation_score(metric, totals)
