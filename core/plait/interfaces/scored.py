"""The common case of attention: a score function and a softmax."""

from abc import abstractmethod

import torch
from torch import Tensor

from plait.interfaces.attention import Attention, AttentionSite, KeyValues
from plait.interfaces.memory import Memory
from plait.interfaces.position import Positions
from plait.interfaces.state import State
from plait.ops.functional import masked_softmax
from plait.ops.linear import projection


class ScoredAttention(Attention):
    """context = softmax(score(query, keys)) · values, with one head. Implement `score`.

    Attributes:
        query, key: modules that queries and keys pass through before `score`. Unless replaced,
            they leave keys alone and bring queries to the keys' width if that differs.
    """

    def __init__(self, options: "ScoredAttention.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.query = projection(site.query_dim, site.source_dim)
        self.key: torch.nn.Module = torch.nn.Identity()

    @abstractmethod
    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Queries [N, T, K] and keys [N, S, K] give scores [N, T, S]."""

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        return KeyValues(self.key(source.states).unsqueeze(1), source.values.unsqueeze(1))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        scores = self.score(self.query(queries), kv.keys.squeeze(1))
        if positions.bias is not None:
            scores = scores + positions.bias.squeeze(1)
        shares = masked_softmax(scores, mask).to(kv.values.dtype)
        return shares @ kv.values.squeeze(1), shares.unsqueeze(1) if weights else None
