"""Learned positions (Gehring et al. 2017)."""

from torch import Tensor, nn

from plait.interfaces import PositionalEncoding, PositionSite, option


class Learned(PositionalEncoding, name="learned"):
    """One trained vector for each position, added to the input (Gehring et al. 2017)."""

    class Options(PositionalEncoding.Options):
        length: int = option(512, "Number of positions, and so the longest sequence.", ge=2)

    def __init__(self, options: Options, site: PositionSite) -> None:
        super().__init__(options, site)
        self.limit = options.length
        self.vectors = nn.Embedding(options.length, site.dim)
        nn.init.normal_(self.vectors.weight, std=0.3)

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        vectors: Tensor = self.vectors(positions)
        return x + vectors.to(x.dtype)
