"""Labels that are numbers."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from plait_classify import correlation
from plait_classify.correlation import number
from plait_classify.targets import PLACEHOLDERS, Array, LabelHead, Marks, SigmoidHead, Targets


class Scale(Targets):
    metrics = {"pearson": True, "spearman": True, "mse": False}

    def __init__(self, learned: Mapping[str, Any], *, sigmoid: bool = False) -> None:
        self.learned, self.sigmoid = learned, sigmoid

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        numbers = np.fromiter(map(number, labels), float)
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

    def encode(self, label: str) -> list[int]:
        """Examples hold integers, so a number travels as the bits of its float32."""
        return [int(np.float32(number(label)).view(np.int32))] if label.strip() else []

    def answer(self, outputs: Tensor | None) -> dict[str, Any]:
        if outputs is None:
            return {"output": "", "value": None}
        return {"output": f"{float(outputs):.6g}", "value": float(outputs)}

    def predictions(self, outputs: Tensor) -> Array:
        return outputs[:, 0].double().numpy()

    def mark(self, predictions: Array, labels: Sequence[str]) -> Marks:
        gold = np.array([number(label) for label in labels])
        outputs = [f"{each:.6g}" for each in predictions]
        return Marks(list(labels), outputs, correlation.statistics(predictions, gold))

    def score(self, metric: str, totals: Array) -> float:
        return correlation.score(metric, totals)
