"""T5's relative positions (Raffel et al. 2020)."""

import math

import torch
from torch import Tensor, nn

from plait.interfaces import PositionalEncoding, PositionSite, option
from plait_positions.scores import require_heads


class Relative(PositionalEncoding, name="relative"):
    """A learned bias on attention scores for each head and bucket of offsets (Raffel et al. 2020).

    bias[h, i, j] = table[bucket(j − i), h]

    Half the buckets hold one distance each; the rest widen logarithmically up to `max_distance`.
    An encoder splits its buckets between left and right, and a decoder spends them all on the past.
    """

    class Options(PositionalEncoding.Options):
        buckets: int = option(32, "Number of buckets, an even number.", ge=4, multiple_of=2)
        max_distance: int = option(128, "Distances from this on share the last bucket.", ge=2)

    options: Options

    def __init__(self, options: Options, site: PositionSite) -> None:
        super().__init__(options, site)
        self.causal = site.causal
        self.per_side = options.buckets if site.causal else options.buckets // 2
        self.exact = self.per_side // 2
        if options.max_distance <= self.exact:
            raise options.refuse(
                "max_distance",
                f"the first {self.exact} distances have a bucket each, which leaves none for the "
                f"other buckets. Make it more than {self.exact}, or use fewer `buckets`.",
            )
        self.table = nn.Embedding(options.buckets, require_heads(self, site))
        nn.init.normal_(self.table.weight, std=0.3)

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        biases: Tensor = self.table(self._bucket(keys.unsqueeze(1) - queries.unsqueeze(2)))
        return biases.permute(0, 3, 1, 2)

    def _bucket(self, offsets: Tensor) -> Tensor:
        distances = (-offsets).clamp(min=0) if self.causal else offsets.abs()
        reach = math.log(self.options.max_distance / self.exact)
        share = (distances.clamp(min=self.exact) / self.exact).log() / reach
        wide = self.exact + (share * (self.per_side - self.exact)).long()
        buckets = torch.where(distances < self.exact, distances, wide.clamp(max=self.per_side - 1))
        return buckets if self.causal else buckets + self.per_side * (offsets > 0)
