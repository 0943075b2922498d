"""No learned vectors at all."""

import torch
from torch import Tensor

from plait.interfaces import Batch, Embedding, Vocabulary


class OneHot(Embedding, name="one_hot"):
    """A vector as wide as the vocabulary, with 1 at the token's id. The stack projects it."""

    def __init__(self, options: "OneHot.Options", vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options, vocabulary, vocabulary.size)
        self.one: Tensor  # a buffer, so that the vectors follow the model's device and type
        self.register_buffer("one", torch.ones(()), persistent=False)

    def forward(self, batch: Batch, side: str) -> Tensor:
        ids = batch[side].unsqueeze(-1)
        return self.one.new_zeros(*ids.shape[:-1], self.output_dim).scatter_(-1, ids, 1)
