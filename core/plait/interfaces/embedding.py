"""The interface of embeddings."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from torch import Tensor, nn

from plait.interfaces.batch import Batch
from plait.interfaces.tokenizer import Tokenizer
from plait.interfaces.vocabulary import Vocabulary
from plait.registry.part import Part


class Embedding(Part, nn.Module, kind="embedding"):
    """Maps token ids to vectors. `dim` is the model's default width.

    Attributes:
        output_dim: the width of the vectors. `dim` by default.
        spells: set it if the embedding calls `plait.data.unknown_words`, so that batches include
            the text of out-of-vocabulary words.
    """

    spells = False
    as_wide_as_outputs: ClassVar[bool] = False
    """Whether the task's `output_dim` replaces the model's `dim`, as in a linear model."""

    def __init__(self, options: "Embedding.Options", vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options)
        self.output_dim = dim

    @property
    def table(self) -> nn.Parameter | None:
        """A [V, output_dim] matrix that an output layer can be tied to, if there is one."""
        return None

    def read_vocabulary(self, tokenizer: Tokenizer) -> None:
        """Read the tokens' text from the tokenizer. Called whenever a run is built or loaded."""

    def survey(self, batches: Iterable[Batch], side: str) -> None:
        """Collect statistics of the training examples, as `Objective.survey` does."""

    def token_vectors(self) -> Tensor | None:
        """Return every token's vector [V, output_dim], or None if vectors depend on context."""
        return self.table

    def spell(self, words: Sequence[str]) -> Tensor | None:
        """Return vectors [N, output_dim] for out-of-vocabulary words, if it can compute them."""
        return None

    @abstractmethod
    def forward(self, batch: Batch, side: str) -> Tensor:
        """Return the vectors [B, T, output_dim] for the ids in `batch[side]`."""
