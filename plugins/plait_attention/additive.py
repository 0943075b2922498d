"""Additive attention (Bahdanau et al. 2015)."""

import torch
from torch import Tensor, nn

from plait.interfaces import AttentionSite, ScoredAttention, option
from plait.nn import Linear


class Additive(ScoredAttention, name="additive"):
    """A small network scores each pair of query and source state (Bahdanau et al. 2015).

    score(q, k) = vᵀ tanh(W q + U k + b)
    """

    class Options(ScoredAttention.Options):
        dim: int | None = option(None, "Width of the tanh layer. The queries' if not set.", ge=1)

    def __init__(self, options: Options, site: AttentionSite) -> None:
        super().__init__(options, site)
        dim = options.dim or site.query_dim
        self.query = Linear(site.query_dim, dim, bias=False)
        self.key = Linear(site.source_dim, dim)
        self.vector = nn.Parameter(nn.init.normal_(torch.empty(dim), std=dim**-0.5))

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries.unsqueeze(2) + keys.unsqueeze(1)).tanh_() @ self.vector
