"""Additive, dot-product and multi-head attention, and the baseline without attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from plait.interfaces import (
    Attention,
    AttentionSite,
    KeyValues,
    Memory,
    Positions,
    ScoredAttention,
    State,
    option,
)
from plait.nn import Linear, masked_softmax, projection


class NoAttention(Attention, name="none"):
    """Gives every query the same context, the encoder's summary (Cho et al. 2014).

    As self-attention, the context is the mean of the tokens that a query may attend to. In both
    cases, it reports uniform weights.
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
            context = _uniform_weights(mask).to(context.dtype) @ context
        probs = _uniform_weights(mask).unsqueeze(1).expand(-1, -1, count, -1) if weights else None
        return context.expand(-1, count, -1), probs


def _uniform_weights(mask: Tensor) -> Tensor:
    return mask / mask.sum(-1, keepdim=True).clamp(min=1)


class Additive(ScoredAttention, name="additive"):
    """A small network scores each pair of query and source state (Bahdanau et al. 2015).

    score(q, k) = vᵀ tanh(W q + U k + b)
    """

    class Options(ScoredAttention.Options):
        dim: int | None = option(None, "Width of the tanh layer. Defaults to the queries'.", ge=1)

    def __init__(self, options: Options, site: AttentionSite) -> None:
        super().__init__(options, site)
        dim = options.dim or site.query_dim
        self.query = Linear(site.query_dim, dim, bias=False)
        self.key = Linear(site.source_dim, dim)
        self.vector = nn.Parameter(nn.init.normal_(torch.empty(dim), std=dim**-0.5))

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries.unsqueeze(2) + keys.unsqueeze(1)).tanh_() @ self.vector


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
        context, probs = attend(queries, kv, mask, positions, scale=self.scale, weights=weights)
        return context.squeeze(1), probs


class ScaledDot(Dot, name="scaled_dot"):
    """A dot product, scaled so that it does not grow with the width (Vaswani et al. 2017).

    score(q, k) = qᵀk / √d

    As self-attention it has no parameters at all: softmax(X Xᵀ / √d) X.
    """

    def __init__(self, options: "ScaledDot.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.scale = site.source_dim**-0.5


class Bilinear(Dot, name="bilinear"):
    """A dot product through a learned matrix: the "general" score of Luong et al. (2015).

    score(q, k) = qᵀ W k
    """

    def __init__(self, options: "Bilinear.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.query = Linear(site.query_dim, site.source_dim, bias=False)
        # Scores start with unit variance, so that the softmax is not saturated.
        nn.init.normal_(self.query.weight, std=(site.query_dim * site.source_dim) ** -0.5)


class MultiHead(Attention, name="multi_head"):
    """Several scaled dot-product attention heads in parallel (Vaswani et al. 2017).

    headᵢ = softmax(Q Wᵢ^Q (K Wᵢ^K)ᵀ / √d) V Wᵢ^V;  context = [head₁; …; headₕ] W^O
    """

    class Options(Attention.Options):
        heads: int = option(4, "Number of heads. It must divide the width.", ge=1)
        head_dim: int | None = option(None, "Width of a head. Defaults to `dim` / `heads`.", ge=1)
        bias: bool = option(True, "Add biases to the projections.")
        scale: bool = option(True, "Divide scores by the square root of `head_dim`.")
        dropout: float = option(0.0, "Dropout on the attention weights.", ge=0, lt=1)

    options: Options
    head_dim: int

    def __init__(self, options: Options, site: AttentionSite) -> None:
        super().__init__(options, site)
        dim = self.output_dim = site.query_dim
        if dim % options.heads and not options.head_dim:
            divisors = ", ".join(str(n) for n in range(1, min(dim, 32) + 1) if dim % n == 0)
            raise options.refuse(
                "heads",
                f"a width (`dim`) of {dim} cannot be split among {options.heads} heads. "
                f"Make `dim` a multiple of {options.heads}, or set `heads` to one of {divisors}.",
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
        keys = positions.rotate(self._split_heads(self.key(source.states)))
        return KeyValues(keys, self._split_heads(self.value(source.values)))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        queries = positions.rotate(self._split_heads(self.query(queries)))
        dropout = self.options.dropout if self.training else 0.0  # the kernel ignores eval mode
        context, probs = attend(
            queries, kv, mask, positions, scale=self.scale, dropout=dropout, weights=weights
        )
        return self.output(context.transpose(1, 2).flatten(2)), probs

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], self.heads, self.head_dim).transpose(1, 2)


def attend(
    queries: Tensor,
    kv: KeyValues,
    mask: Tensor,
    positions: Positions,
    *,
    scale: float,
    weights: bool,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    """Return softmax(scale · Q Kᵀ + bias) V for queries [N, H, T, K], and optionally the weights.

    It uses `scaled_dot_product_attention` if that is faster and the weights are not needed.
    """
    mask, bias = mask.unsqueeze(1), positions.bias
    if weights or _prefers_matmul(queries, kv.keys):
        scores = queries @ kv.keys.mT
        scores = scores * scale if bias is None else torch.add(bias, scores, alpha=scale)
        probs = masked_softmax(scores, mask)
        context = functional.dropout(probs, dropout).to(kv.values.dtype) @ kv.values
        return context, probs if weights else None
    if bias is not None:
        mask = torch.where(mask, bias.to(queries.dtype), -torch.inf)
    return functional.scaled_dot_product_attention(queries, *kv, mask, dropout, scale=scale), None


def _prefers_matmul(queries: Tensor, keys: Tensor) -> bool:
    """Detect short sequences on a CPU, where the fused kernel's overhead per head dominates."""
    if not queries.is_cpu or torch.compiler.is_compiling():
        return False
    if torch.is_autocast_enabled("cpu"):  # in bfloat16, its backward pass is slower still
        return torch.is_grad_enabled() and keys.size(2) <= 256
    return keys.dtype == torch.float32 and queries.size(2) > 1 and keys.size(2) <= 64
