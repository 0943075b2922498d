"""The Transformer's encoder and decoder (Vaswani et al. 2017)."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from torch import Tensor, nn

from plait.interfaces import (
    Attention,
    Decoder,
    Encoder,
    Memory,
    Options,
    PositionalEncoding,
    Positions,
    State,
    option,
)
from plait.nn import (
    CrossAttention,
    Dropout,
    Linear,
    SelfAttention,
    causal_mask,
    last_real,
    projection,
)


class TransformerOptions(Options):
    layers: int = option(3, "Number of layers.", ge=1)
    feed_forward: int | None = option(None, "Feed-forward width. Defaults to 4 × `dim`.", ge=1)
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = option(
        "relu", "The feed-forward activation. gelu_tanh is GPT-2's approximation."
    )
    gated: bool = option(False, "Multiply the activations by a second projection (GEGLU, SwiGLU).")
    bias: bool = option(True, "Add biases to the feed-forward layers.")
    norm: Literal["pre", "post", "none"] = option(
        "pre", "Normalise before each sublayer, after each residual sum, or not at all."
    )
    norm_type: Literal["layer", "rms"] = option("layer", "LayerNorm, or RMSNorm as in T5.")
    norm_eps: float = option(1e-5, "The epsilon that a norm adds to the variance.", gt=0)
    input_norm: bool = option(False, "Normalise the input after adding positions, as in BERT.")
    residual: bool = option(True, "Use residual connections.")
    self_attention: Attention.Options = option("multi_head", "The self-attention.")
    position: PositionalEncoding.Options = option("sinusoidal", "The positional encoding.")


class TransformerEncoder(Encoder, name="transformer"):
    """Layers of self-attention and feed-forward sublayers (Vaswani et al. 2017)."""

    class Options(TransformerOptions, Encoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.layers = nn.ModuleList(EncoderLayer(options, self.dim) for _ in range(options.layers))
        self.input_norm, self.norm = _input_and_final_norms(options, self.dim)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, positions = self.enter(x, mask)
        outputs = []
        for layer in self.layers:
            x = layer(x, mask.unsqueeze(1), positions)
            outputs.append(x)
        x = self.norm(x)
        return Memory(x, mask, layers=(*outputs[:-1], x))


class EncoderLayer(nn.Module):
    def __init__(self, options: TransformerEncoder.Options, dim: int) -> None:
        super().__init__()
        attention = SelfAttention(options.self_attention, dim)
        self.self_attention = Sublayer(attention, options, dim, options.dropout)
        self.feed_forward = Sublayer(FeedForward(options, dim), options, dim, options.dropout)

    def forward(self, x: Tensor, attention_mask: Tensor, positions: Positions) -> Tensor:
        x = self.self_attention(x, attention_mask, positions)
        output: Tensor = self.feed_forward(x)
        return output


class TransformerDecoder(Decoder, name="transformer"):
    """Layers of causal self-attention, cross-attention and feed-forward (Vaswani et al. 2017)."""

    class Options(TransformerOptions, Decoder.Options):
        attention: Attention.Options = option("multi_head", "The cross-attention to the encoder.")

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.layers = nn.ModuleList(
            DecoderLayer(options, self.dim, memory_dim) for _ in range(options.layers)
        )
        self.input_norm, self.norm = _input_and_final_norms(options, self.dim)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        x, positions = self.enter(x, mask, state)
        attention_mask = causal_mask(mask, state)
        outputs = []
        for index, layer in enumerate(self.layers):
            x = layer(x, mask, attention_mask, positions, state.child(index))
            outputs.append(x)
        x = self.norm(x)
        return Memory(x, mask, summary=last_real(x, mask), layers=(*outputs[:-1], x))


class DecoderLayer(nn.Module):
    def __init__(
        self, options: TransformerDecoder.Options, dim: int, memory_dim: int | None
    ) -> None:
        super().__init__()

        def sublayer(body: nn.Module) -> Sublayer:
            return Sublayer(body, options, dim, options.dropout)

        self.self_attention = sublayer(SelfAttention(options.self_attention, dim))
        self.cross_attention = None
        if memory_dim is not None:
            cross_attention = CrossAttention(options.attention, dim, memory_dim)
            self.cross_attention = sublayer(cross_attention)
            if not (options.residual or cross_attention.attention.reads_queries):
                raise options.refuse(
                    "residual",
                    "this `attention` ignores its queries, so only the residual connections "
                    "carry the target tokens. Keep them, or choose another attention.",
                )
            if options.norm == "pre" and not cross_attention.attention.reads_queries:
                self.cross_attention.norm = nn.Identity()  # its output would be unused
        self.feed_forward = sublayer(FeedForward(options, dim))

    def forward(
        self, x: Tensor, mask: Tensor, attention_mask: Tensor, positions: Positions, state: State
    ) -> Tensor:
        x = self.self_attention(x, attention_mask, positions, state.child("self"))
        if self.cross_attention is not None:
            x = self.cross_attention(x, positions.queries, mask, state.child("cross"))
        output: Tensor = self.feed_forward(x)
        return output


class Sublayer(nn.Module):
    """A residual connection and a layer norm around `body`.

    pre-norm: x + dropout(body(norm(x)));  post-norm: norm(x + dropout(body(x)))
    """

    def __init__(
        self, body: nn.Module, options: TransformerOptions, dim: int, dropout: float
    ) -> None:
        super().__init__()
        assert isinstance(body.output_dim, int)
        self.body = body
        self.fit = projection(body.output_dim, dim)
        self.dropout = Dropout(dropout)
        self.norm = _make_norm(options, dim, enabled=options.norm != "none")
        self.residual = options.residual
        self.pre_norm = options.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        update = self.dropout(self.fit(self.body(self.norm(x) if self.pre_norm else x, *context)))
        x = x + update if self.residual else update
        output: Tensor = x if self.pre_norm else self.norm(x)
        return output


def _make_norm(options: TransformerOptions, dim: int, *, enabled: bool) -> nn.Module:
    if not enabled:
        return nn.Identity()
    kind = nn.LayerNorm if options.norm_type == "layer" else nn.RMSNorm
    return kind(dim, eps=options.norm_eps)


def _input_and_final_norms(options: TransformerOptions, dim: int) -> tuple[nn.Module, nn.Module]:
    """Return the norms of the input and the output. Only a pre-norm stack needs a final norm."""
    if options.norm == "none" and not options.input_norm:
        for name in ("norm_type", "norm_eps"):
            if getattr(options, name) != TransformerOptions.model_fields[name].default:
                raise options.refuse(name, "this stack has no norm. Set `norm`, or remove this.")
    first = _make_norm(options, dim, enabled=options.input_norm)
    return first, _make_norm(options, dim, enabled=options.norm == "pre")


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
}


class FeedForward(nn.Module):
    """FFN(x) = activation(x W₁ + b₁) W₂ + b₂.

    If gated (Shazeer 2020), the activations are multiplied by x V + c. In Llama's terms, `expand`
    is then the gate projection, `gated` the up projection and `contract` the down projection.
    Stored weights use these attribute names.
    """

    def __init__(self, options: TransformerOptions, dim: int) -> None:
        super().__init__()
        hidden_dim = options.feed_forward or 4 * dim
        self.expand = Linear(dim, hidden_dim, options.bias)
        self.activation = ACTIVATIONS[options.activation]()
        self.gated = Linear(dim, hidden_dim, options.bias) if options.gated else None
        self.contract = Linear(hidden_dim, dim, options.bias)
        self.output_dim = dim
        for linear in filter(None, (self.expand, self.gated, self.contract)):
            nn.init.xavier_uniform_(linear.weight)
            if options.bias:
                nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.expand(x))
        result: Tensor = self.contract(hidden if self.gated is None else hidden * self.gated(x))
        return result
