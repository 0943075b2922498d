"""No attention: a fixed context (Cho et al. 2014)."""

from torch import Tensor

from plait.interfaces import Attention, KeyValues, Memory, Positions, State


class NoAttention(Attention, name="none"):
    """Every query gets the same context, the encoder's summary (Cho et al. 2014).

    In place of self-attention, the context is the plain mean of the tokens that a query may see.
    Either way, the weights that it reports are even.
    """

    reads_queries = False

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        values = (source.summary.unsqueeze(1) if self.site.cross else source.values).unsqueeze(1)
        return KeyValues(keys=values[..., :0], values=values)

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        context, count = kv.values.squeeze(1), queries.size(1)
        if not self.site.cross:
            context = _even_shares(mask).to(context.dtype) @ context
        shares = _even_shares(mask).unsqueeze(1).expand(-1, -1, count, -1) if weights else None
        return context.expand(-1, count, -1), shares


def _even_shares(mask: Tensor) -> Tensor:
    return mask / mask.sum(-1, keepdim=True).clamp(min=1)
