"""How a stack learns where each token stands."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from plait.interfaces.part import Part


@dataclass(frozen=True)
class PositionSite:
    """The stack that a positional encoding serves. An encoding refuses a site it cannot work in.

    Attributes:
        dim: the width of the vectors given to `embed`.
        causal: True in a decoder, where a sentence's length is not known in advance.
        heads: the heads of the stack's self-attention, or None if it has none.
        head_dim: the width of the queries and keys given to `rotate`, or None if the stack has no
            self-attention that compares them by a dot product.
    """

    dim: int
    causal: bool = False
    heads: int | None = None
    head_dim: int | None = None


class PositionalEncoding(Part, nn.Module, kind="position"):
    """Up to three ways to mark position. Each does nothing unless overridden.

    Positions are integer tensors that count each row's real tokens from 0. Padding repeats the
    position of the last real token, so an encoder's sentence has length `positions.amax(1) + 1`.
    """

    limit: int | None = None
    """How many positions there are, if not any number."""

    def __init__(self, options: "PositionalEncoding.Options", site: PositionSite) -> None:
        super().__init__(options)

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        """Mark the stack's input: x [N, T, D] and positions [N, T] give [N, T, D]."""
        return x

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """Mark queries or keys: x [N, H, T, K] and positions [N, T] give [N, H, T, K]."""
        return x

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """What to add to attention scores: positions [N, T] and [N, S] give [N, H, T, S]."""
        return None


@dataclass(frozen=True)
class Positions:
    """Where the queries and keys of one attention call stand. A stack makes it once for all layers.

    Attributes:
        queries: [N, T], the positions of the queries.
        keys: [N, S], the positions of all keys, cached ones included.
        encoding: the stack's positional encoding in self-attention; None in cross-attention.
    """

    queries: Tensor
    keys: Tensor
    encoding: PositionalEncoding | None = None

    def rotate(self, x: Tensor) -> Tensor:
        """Rotate the queries, or the keys of those same tokens: [N, H, T, K] to the same."""
        return x if self.encoding is None else self.encoding.rotate(x, self.queries)

    @cached_property
    def bias(self) -> Tensor | None:
        """[N, H, T, S] to add to the scores, if any."""
        return None if self.encoding is None else self.encoding.bias(self.queries, self.keys)
