"""One learned vector a token."""

from torch import Tensor, nn

from plait.interfaces import Batch, Embedding, Vocabulary, option
from plait.nn import Dropout


class Lookup(Embedding, name="lookup"):
    """A table of vectors, scaled by √dim as in Vaswani et al. (2017): x = E[token] · √dim."""

    class Options(Embedding.Options):
        dim: int | None = option(None, "Width. The model's `dim` if not set.", ge=1)
        scale: bool = option(True, "Multiply the vectors by the root of their width.")
        token_dropout: float = option(
            0.0, "Share of the vocabulary that is zeroed in each training batch.", ge=0, lt=1
        )

    def __init__(self, options: Options, vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options, vocabulary, options.dim or dim)
        self.vectors = nn.Embedding(vocabulary.size, self.output_dim)
        # Rows of about unit length suit a tied output layer; scaled, their entries are about 1.
        nn.init.normal_(self.vectors.weight, std=self.output_dim**-0.5)
        self.scale = self.output_dim**0.5 if options.scale else 1.0
        self.token_dropout = Dropout(options.token_dropout)

    @property
    def table(self) -> nn.Parameter:
        assert isinstance(self.vectors.weight, nn.Parameter)
        return self.vectors.weight

    def forward(self, batch: Batch, side: str) -> Tensor:
        vectors: Tensor = self.vectors(batch[side])
        if self.training and self.token_dropout.p:  # Gal and Ghahramani 2016
            vectors = (
                vectors * self.token_dropout(vectors.new_ones(len(self.table), 1))[batch[side]]
            )
        return vectors * self.scale
