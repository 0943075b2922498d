"""The continuous bag of words (Mikolov et al. 2013)."""

from typing import Any

from torch import Tensor

from plait_vectors.objectives.windowed import Windowed


class Cbow(Windowed, name="cbow"):
    """word2vec's CBOW: the mean of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ log p(wₜ | mean over c in the window of t: E[w_c])
    """

    usual_rate = 0.05

    def inputs(self, context: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        sizes = real.sum(1, keepdim=True)
        return (real / sizes.clamp(min=1)).to(context).unsqueeze(1) @ context, sizes > 0

    def predictions(self, sizes: Any) -> int:
        return int((sizes > 0).sum())
