"""A classifier's figures by class, and its confusion matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MOST_CLASSES = 20
"""A matrix shows the commonest classes only, beyond this many."""


@dataclass(frozen=True)
class Confusion:
    classes: dict[str, dict[str, float]]
    """Each one's `precision`, `recall`, `f1` and `support`."""
    matrix: dict[str, list[int]]
    """A row for each reference, and in the same order a column for each answer."""


def confusion_in(scores: Mapping[str, Any]) -> Confusion | None:
    if not ("classes" in scores and "confusion" in scores):
        return None
    classes, counts = scores["classes"], scores["confusion"]
    names = list(classes)
    shown = sorted(sorted(range(len(names)), key=lambda n: -sum(counts[n]))[:MOST_CLASSES])
    return Confusion(classes, {names[row]: [counts[row][n] for n in shown] for row in shown})
