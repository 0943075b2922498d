"""What the metrics that sacrebleu computes share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import PlaitError
from plait.interfaces import Metric


class SacreMetric(Metric):
    """sacrebleu's public interface gives no counts by sentence, so this uses the two private
    methods that its own significance tests use."""

    def __init__(self, options: Metric.Options, language: str | None = None) -> None:
        super().__init__(options, language)
        self.language = language
        self._metric: Any = None

    @abstractmethod
    def create(self, references: Sequence[str]) -> Any:
        """The sacrebleu metric for these references."""

    def statistics(
        self, predictions: Sequence[str], references: Sequence[str]
    ) -> NDArray[np.float64]:
        if len(predictions) != len(references):  # sacrebleu would score the shorter in silence
            raise PlaitError(
                f"{len(predictions)} predictions cannot be scored against {len(references)} "
                "references. Give one for each."
            )
        self._metric = self.create(references)
        counts = self._metric._extract_corpus_statistics(predictions, [references])
        return np.array(counts, dtype=np.float64)

    def score(self, totals: NDArray[np.float64]) -> float:
        self._metric = self._metric or self.create([])
        return float(self._metric._compute_score_from_stats(totals.tolist()).score)

    def signature(self) -> str:
        return str(self._metric.get_signature())
