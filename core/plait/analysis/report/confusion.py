"""A classifier's metrics by class, and its confusion matrix, cut to a size that can be read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MOST_IN_TABLE, MOST_IN_MATRIX = 100, 20
"""Beyond this many classes, only the commonest are shown."""


@dataclass(frozen=True)
class Confusion:
    classes: dict[str, dict[str, float]]
    """Each one's `precision`, `recall`, `f1` and `support`."""
    matrix: dict[str, list[int]]
    """A row for each reference, and in the same order a column for each answer."""
    total: int
    """The number of classes, shown or not."""


def confusion_in(scores: Mapping[str, Any]) -> Confusion | None:
    if not ("classes" in scores and "confusion" in scores):
        return None
    classes, counts = scores["classes"], scores["confusion"]
    names = list(classes)
    ranked = sorted(range(len(names)), key=lambda n: -classes[names[n]]["support"])

    def count(row: int, column: int) -> Any:
        if isinstance(counts, Mapping):  # the sparse form, for many classes
            return counts.get(names[row], {}).get(names[column], 0)
        return counts[row][column]

    shown = sorted(ranked[:MOST_IN_MATRIX])
    return Confusion(
        {names[n]: classes[names[n]] for n in sorted(ranked[:MOST_IN_TABLE])},
        {names[row]: [count(row, column) for column in shown] for row in shown},
        len(names),
    )
