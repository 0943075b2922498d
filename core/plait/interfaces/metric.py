"""The interface of metrics that score predicted text against references."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from plait.registry.part import Part


class Metric(Part, kind="metric"):
    """A corpus-level score, computed in two steps so that a bootstrap can resample cheaply.

    `language` is the references' language code, if it is known.
    """

    higher_is_better: ClassVar[bool] = True
    score_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The lowest and highest possible score. A study keeps its intervals within them."""

    def __init__(self, options: "Metric.Options", language: str | None = None) -> None:
        super().__init__(options)

    @abstractmethod
    def statistics(
        self, predictions: Sequence[str], references: Sequence[str]
    ) -> NDArray[np.float64]:
        """Return the sufficient statistics [examples, K], with one row for each example."""

    @abstractmethod
    def score(self, totals: NDArray[np.float64]) -> float:
        """Return the score of a corpus whose statistics sum to `totals` [K]."""

    def signature(self) -> str | None:
        """Return the settings needed to reproduce the latest score, as sacrebleu does."""
        return None
