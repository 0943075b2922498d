"""The share of answers that are wholly right."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plait.interfaces import Metric


class ExactMatch(Metric, name="exact_match"):
    """Predictions that equal their references, spacing aside, from 0 to 100."""

    def statistics(
        self, predictions: Sequence[str], references: Sequence[str]
    ) -> NDArray[np.float64]:
        pairs = zip(predictions, references, strict=True)
        return np.array([[ours.split() == theirs.split(), 1] for ours, theirs in pairs], float)

    def score(self, totals: NDArray[np.float64]) -> float:
        return float(100 * totals[0] / totals[1])
