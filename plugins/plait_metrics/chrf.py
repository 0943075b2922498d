"""chrF (Popović 2015)."""

from collections.abc import Sequence
from typing import Any

from plait.interfaces import option
from plait_metrics.base import SacreMetric


class Chrf(SacreMetric, name="chrf"):
    """The F-score of character n-grams as sacrebleu computes it (Popović 2015), from 0 to 100."""

    class Options(SacreMetric.Options):
        word_order: int = option(0, "Longest word n-gram counted too. 2 gives chrF++.", ge=0)

    options: Options

    def create(self, references: Sequence[str]) -> Any:
        from sacrebleu.metrics.chrf import CHRF

        return CHRF(word_order=self.options.word_order)
