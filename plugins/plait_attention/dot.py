"""Dot-product attention (Luong et al. 2015)."""

from torch import Tensor

from plait.interfaces import Attention, AttentionSite, KeyValues, Memory, Positions, State
from plait.nn import projection
from plait_attention.kernel import attend


class Dot(Attention, name="dot"):
    """The dot product of a query and a source state (Luong et al. 2015).

    score(q, k) = qᵀk

    It has no parameters, unless the queries must be projected to the source's width.
    """

    def __init__(self, options: "Dot.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.head_dim = site.source_dim
        self.query = projection(site.query_dim, site.source_dim)
        self.scale = 1.0

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        return KeyValues(positions.rotate(source.states.unsqueeze(1)), source.values.unsqueeze(1))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        queries = positions.rotate(self.query(queries).unsqueeze(1))
        context, shares = attend(queries, kv, mask, positions, scale=self.scale, weights=weights)
        return context.squeeze(1), shares
