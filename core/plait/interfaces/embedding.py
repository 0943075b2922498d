"""Turns token ids into vectors."""

from abc import abstractmethod

from torch import Tensor, nn

from plait.interfaces.batch import Batch
from plait.interfaces.part import Part
from plait.interfaces.vocabulary import Vocabulary


class Embedding(Part, nn.Module, kind="embedding"):
    """`dim` is the model's default width.

    Attributes:
        output_dim: the width of the vectors. `dim` unless set.
    """

    def __init__(self, options: "Embedding.Options", vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options)
        self.output_dim = dim

    @property
    def table(self) -> nn.Parameter | None:
        """A [V, output_dim] matrix that an output layer can be tied to, if there is one."""
        return None

    @abstractmethod
    def forward(self, batch: Batch, side: str) -> Tensor:
        """Vectors [B, T, output_dim] for the ids `batch[side]`, and whatever goes with them."""
