"""Accuracy and F1, from counts that are kept by sentence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait_structure.entities import Entity

Counts = NDArray[np.float64]


def percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0


def matches(found: Sequence[Sequence[object]], gold: Sequence[Sequence[object]]) -> Counts:
    """For each sentence: the words that are right, and all its words."""
    pairs = (list(zip(*each, strict=True)) for each in zip(found, gold, strict=True))
    return np.array([(sum(a == b for a, b in own), len(own)) for own in pairs], float)


def overlaps(
    found: Sequence[Sequence[Entity]], gold: Sequence[Sequence[Entity]]
) -> tuple[Counts, dict[str, Any]]:
    """For each sentence: the entities that are right, found and gold. And figures by type."""
    types = sorted({entity.type for entities in (*found, *gold) for entity in entities})
    numbers = {kind: number for number, kind in enumerate(types)}
    counts, by_type = np.zeros((len(gold), 3)), np.zeros((len(types), 3))
    for row, ours, theirs in zip(counts, map(set, found), map(set, gold), strict=True):
        for column, entities in enumerate((ours & theirs, ours, theirs)):
            row[column] = len(entities)
            for entity in entities:
                by_type[numbers[entity.type], column] += 1
    return counts, {
        kind: shares(own) | {"f1": f1(own), "support": int(own[2])}
        for kind, own in zip(types, by_type, strict=True)
    }


def f1(totals: Counts) -> float:
    right, found, gold = totals
    return percent(2 * right, found + gold)


def shares(totals: Counts) -> dict[str, float]:
    right, found, gold = totals
    return {"precision": percent(right, found), "recall": percent(right, gold)}
