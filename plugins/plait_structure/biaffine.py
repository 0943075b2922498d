"""Scores for the arcs of a dependency tree, and for their relations."""

import torch
from torch import Tensor, nn

from plait.nn import Dropout

NEVER = -1e9
"""The score of an impossible arc. Being finite, it is safe in any softmax."""


class Biaffine(nn.Module):
    """Deep biaffine attention (Dozat and Manning 2017). A learned vector stands for the root.

    arc(d, h) = [f(d); 1]ᵀ U g(h)        relation(d, h)ᵣ = [f′(d); 1]ᵀ Uᵣ [g′(h); 1]
    """

    def __init__(
        self, input_dim: int, arc_dim: int, relation_dim: int, relations: int, dropout: float
    ) -> None:
        super().__init__()

        def view(dim: int) -> nn.Module:
            return nn.Sequential(nn.Linear(input_dim, dim), nn.LeakyReLU(0.1), Dropout(dropout))

        self.dropout = Dropout(dropout)
        self.root = nn.Parameter(torch.zeros(input_dim))
        self.arc_dependent, self.arc_head = view(arc_dim), view(arc_dim)
        self.relation_dependent, self.relation_head = view(relation_dim), view(relation_dim)
        self.arc = nn.Linear(arc_dim, arc_dim)
        self.relation = nn.Linear(relation_dim, relations * (relation_dim + 1))

    def arcs(self, words: Tensor, mask: Tensor) -> Tensor:
        """Words [B, W, D] give [B, W, 1 + W]: each word's score for the root and for each word."""
        words = self.dropout(words)
        queries = self.arc(self.arc_dependent(words))
        scores: Tensor = queries @ self.arc_head(self._rooted(words)).mT * queries.size(2) ** -0.5
        itself = torch.eye(mask.size(1), dtype=torch.bool, device=mask.device)
        return scores.float().masked_fill(nn.functional.pad(~mask[:, None] | itself, (1, 0)), NEVER)

    def relations(self, words: Tensor, heads: Tensor) -> Tensor:
        """[B, W, relations], for each word's arc from `heads` [B, W]."""
        words = self.dropout(words)
        keys = self.relation_head(self._rooted(words))
        dim = keys.size(2)
        keys = keys.gather(1, heads.unsqueeze(2).expand(-1, -1, dim)) * dim**-0.5
        forms = self.relation(self.relation_dependent(words)).unflatten(2, (-1, dim + 1))
        scores: Tensor = (forms * nn.functional.pad(keys, (0, 1), value=1).unsqueeze(2)).sum(3)
        return scores.float()

    def _rooted(self, words: Tensor) -> Tensor:
        return torch.cat([self.root.to(words.dtype).expand(len(words), 1, -1), words], dim=1)
