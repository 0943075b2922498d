"""Scores for classes, from 0 to 100. A gold class of None leaves its example out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait_classify.targets import Array

Gold = Sequence[int | None]

MOST_DENSE = 256
"""With more classes than this, only the counts that are not 0 are kept."""


def statistics(gold: Gold, answers: Sequence[int], classes: int) -> dict[str, Any]:
    """A row an example. F1's holds each class's hits, then its answers plus its references."""
    from scipy.sparse import csr_array

    references = np.array([-1 if each is None else each for each in gold])
    given = np.array(answers)
    labelled, correct = references >= 0, references == given
    rows = np.concatenate([np.flatnonzero(each) for each in (correct, labelled, labelled)])
    columns = np.concatenate(
        [given[correct], classes + given[labelled], classes + references[labelled]]
    )
    f1 = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(gold), 2 * classes))
    return {
        "accuracy": np.column_stack([correct, labelled]).astype(float),
        "f1": f1 if classes > MOST_DENSE else f1.toarray(),
    }


def accuracy(totals: Array) -> float:
    return float(100 * totals[0] / max(totals[1], 1))


def macro_f1(totals: Array) -> float:
    """The mean over the classes that occur among the references or the answers."""
    hits, mentions = totals.reshape(2, -1)
    occurs = mentions > 0
    return float(200 * (hits[occurs] / mentions[occurs]).sum() / max(occurs.sum(), 1))


def details(gold: Gold, answers: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Each class's figures, and the confusion matrix: a row a reference, a column an answer.

    Past `MOST_DENSE` classes, the matrix is `{reference: {answer: count}}`, with no count of 0.
    """
    matrix: dict[str, Counter[str]] = {name: Counter() for name in names}
    predicted: Counter[str] = Counter()
    for right, answer in zip(gold, answers, strict=True):
        if right is not None:
            matrix[names[right]][names[answer]] += 1
            predicted[names[answer]] += 1
    counts = [(row[name], predicted[name], row.total()) for name, row in matrix.items()]
    classes = {
        name: {
            "precision": 100 * hits / max(answered, 1),
            "recall": 100 * hits / max(support, 1),
            "f1": 200 * hits / max(answered + support, 1),
            "support": support,
        }
        for name, (hits, answered, support) in zip(names, counts, strict=True)
    }
    if len(names) > MOST_DENSE:
        return {"classes": classes, "confusion": {n: dict(row) for n, row in matrix.items() if row}}
    return {"classes": classes, "confusion": [[row[n] for n in names] for row in matrix.values()]}
