"""Scores predictions against references."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from plait.interfaces.part import Part


class Metric(Part, kind="metric"):
    """A corpus score in two steps, so that examples can be resampled without scoring them again.

    `language` is the references' language code, if it is known.
    """

    higher_is_better: ClassVar[bool] = True

    def __init__(self, options: "Metric.Options", language: str | None = None) -> None:
        super().__init__(options)

    @abstractmethod
    def statistics(
        self, predictions: Sequence[str], references: Sequence[str]
    ) -> NDArray[np.float64]:
        """One row of counts an example: [examples, K]."""

    @abstractmethod
    def score(self, totals: NDArray[np.float64]) -> float:
        """The score of a corpus whose rows of counts sum to `totals` [K]."""

    def signature(self) -> str | None:
        """What someone else needs to reproduce the score that was last computed."""
        return None
