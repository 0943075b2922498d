"""Skip-gram (Mikolov et al. 2013)."""

from typing import Any

from torch import Tensor

from plait_vectors.objectives.windowed import Windowed


class SkipGram(Windowed, name="skipgram"):
    """word2vec's skip-gram: each word of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ Σ over c in the window of t: log p(wₜ | E[w_c])

    A window's words share their noise words, as in Ji et al. (2016).
    """

    usual_rate = 0.025

    def inputs(self, context: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        return context, real

    def predictions(self, sizes: Any) -> int:
        return int(sizes.sum())
