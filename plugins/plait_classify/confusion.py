"""Scores for classes, from 0 to 100. A gold class of None leaves its example out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait_classify.targets import Array

Gold = Sequence[int | None]


def statistics(gold: Gold, answers: Sequence[int], classes: int) -> dict[str, Array]:
    """A row an example. F1's holds each class's hits, then its answers plus its references."""
    counts = np.zeros((len(gold), 2, classes))
    for (hits, mentions), right, answer in zip(counts, gold, answers, strict=True):
        if right is not None:
            hits[right] = right == answer
            mentions[right] += 1
            mentions[answer] += 1
    return {"accuracy": counts.sum(2) / [1, 2], "f1": counts.reshape(len(gold), -1)}


def accuracy(totals: Array) -> float:
    return float(100 * totals[0] / max(totals[1], 1))


def macro_f1(totals: Array) -> float:
    """The mean over the classes that occur among the references or the answers."""
    hits, mentions = totals.reshape(2, -1)
    occurs = mentions > 0
    return float(200 * (hits[occurs] / mentions[occurs]).sum() / max(occurs.sum(), 1))


def details(gold: Gold, answers: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Each class's figures, and the confusion matrix: a row a reference, a column an answer."""
    matrix = np.zeros((len(names), len(names)), dtype=np.int64)
    for right, answer in zip(gold, answers, strict=True):
        if right is not None:
            matrix[right, answer] += 1
    counts = np.stack([matrix.diagonal(), matrix.sum(0), matrix.sum(1)], axis=1).tolist()
    classes = {
        name: {
            "precision": 100 * hits / max(answered, 1),
            "recall": 100 * hits / max(support, 1),
            "f1": 200 * hits / max(answered + support, 1),
            "support": support,
        }
        for name, (hits, answered, support) in zip(names, counts, strict=True)
    }
    return {"classes": classes, "confusion": matrix.tolist()}
