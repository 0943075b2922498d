"""A bag of embeddings (Joulin et al. 2017)."""

from torch import Tensor

from plait.interfaces import Encoder, Memory


class BagEncoder(Encoder, name="bag"):
    """No layers: the states are the embeddings, and the summary their mean (Joulin et al. 2017)."""

    def __init__(self, options: "BagEncoder.Options", input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, _ = self.enter(x, mask)
        return Memory(x, mask)
