"""What counts as a mistake where a prediction is a set of labels or a number."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.interfaces import Mistake
from plait_classify.targets import Array

Record = Mapping[str, Any]


def label_set_mistake(record: Record) -> Mistake | None:
    """A set is as severe as the model's surest wrong decision, to give a label or to omit it."""
    if (references := record["reference_labels"]) is None:
        return None
    given, shares = record["labels"], record["probabilities"]
    missing = [label for label in references if label not in given]
    extra = [label for label in given if label not in references]
    # A label that the model has not learned has no probability.
    wrong = [1 - shares.get(label, 0.0) for label in missing] + [shares[label] for label in extra]
    if not wrong:
        return None
    labels = {"missing": ", ".join(missing), "extra": ", ".join(extra)}
    return Mistake(max(wrong), {"probability": max(wrong)} | labels)


def label_set_confidences(record: Record) -> list[tuple[float, bool]]:
    """Each label that is given counts as one answer, as it does in the calibration error."""
    if (references := record["reference_labels"]) is None:
        return []
    return [(record["probabilities"][label], label in references) for label in record["labels"]]


def regression_mistake(record: Record) -> Mistake | None:
    if not record["reference"].strip():
        return None
    error = float(record["output"]) - float(record["reference"])
    return Mistake(abs(error), {"error": error}) if error else None


def rank_errors(similarities: Array, gold: Array) -> list[float]:
    """Return how many places higher each similarity ranks than its rating, or 0 if it has none.

    The two are on different scales. Among equal ratings, any order is right.
    """
    from scipy.stats import rankdata

    rated, errors = ~np.isnan(gold), np.zeros(len(gold))
    ranks = rankdata(similarities[rated])
    errors[rated] = ranks - ranks.clip(rankdata(gold[rated], "min"), rankdata(gold[rated], "max"))
    return list(map(float, errors))
