"""Multi-head attention (Vaswani et al. 2017)."""

from torch import Tensor, nn

from plait.interfaces import Attention, AttentionSite, KeyValues, Memory, Positions, State, option
from plait.nn import Linear
from plait_attention.kernel import attend


class MultiHead(Attention, name="multi_head"):
    """Several scaled dot-product attentions side by side (Vaswani et al. 2017).

    headᵢ = softmax(Q Wᵢ^Q (K Wᵢ^K)ᵀ / √d) V Wᵢ^V;  context = [head₁; …; headₕ] W^O
    """

    class Options(Attention.Options):
        heads: int = option(4, "Number of heads. It must divide the width.", ge=1)
        head_dim: int | None = option(None, "A head's width. `dim` / `heads` if not set.", ge=1)
        bias: bool = option(True, "Give the projections biases.")
        scale: bool = option(True, "Divide scores by the root of a head's width.")
        dropout: float = option(0.0, "Dropout on the attention weights.", ge=0, lt=1)

    options: Options
    head_dim: int

    def __init__(self, options: Options, site: AttentionSite) -> None:
        super().__init__(options, site)
        dim = self.output_dim = site.query_dim
        if dim % options.heads and not options.head_dim:
            fitting = ", ".join(str(n) for n in range(1, min(dim, 32) + 1) if dim % n == 0)
            raise options.refuse(
                "heads",
                f"a width (`dim`) of {dim} cannot be split among {options.heads} heads. "
                f"Make `dim` a multiple of {options.heads}, or set `heads` to one of {fitting}.",
            )
        self.heads, self.head_dim = options.heads, options.head_dim or dim // options.heads
        self.scale = self.head_dim**-0.5 if options.scale else 1.0
        inner = self.heads * self.head_dim
        self.query = Linear(dim, inner, options.bias)
        self.key = Linear(site.source_dim, inner, options.bias)
        self.value = Linear(site.source_dim, inner, options.bias)
        self.output = Linear(inner, dim, options.bias)
        for linear in (self.query, self.key, self.value, self.output):
            nn.init.xavier_uniform_(linear.weight, gain=0.5**0.5)
            if options.bias:
                nn.init.zeros_(linear.bias)

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        keys = positions.rotate(self._split(self.key(source.states)))
        return KeyValues(keys, self._split(self.value(source.values)))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        queries = positions.rotate(self._split(self.query(queries)))
        dropout = self.options.dropout if self.training else 0.0  # the kernel ignores eval mode
        context, shares = attend(
            queries, kv, mask, positions, scale=self.scale, dropout=dropout, weights=weights
        )
        return self.output(context.transpose(1, 2).flatten(2)), shares

    def _split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], self.heads, self.head_dim).transpose(1, 2)
