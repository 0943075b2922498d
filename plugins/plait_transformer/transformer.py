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
    feed_forward: int | None = option(None, "Inner width of a layer. 4 × `dim` if not set.", ge=1)
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = option(
        "relu", "The feed-forward non-linearity. gelu_tanh is GPT-2's approximation."
    )
    gated: bool = option(False, "Multiply the activations by a second projection (GEGLU, SwiGLU).")
    bias: bool = option(True, "Give the feed-forward layers biases.")
    norm: Literal["pre", "post", "none"] = option(
        "pre", "Layer norm before a sublayer, after its sum, or nowhere."
    )
    norm_type: Literal["layer", "rms"] = option("layer", "rms only rescales, as in T5.")
    norm_eps: float = option(1e-5, "What a norm adds to the variance.", gt=0)
    input_norm: bool = option(False, "Normalise the input once it has its positions, as in BERT.")
    residual: bool = option(True, "Add each sublayer's input to its output.")
    self_attention: Attention.Options = option("multi_head", "How tokens read each other.")
    position: PositionalEncoding.Options = option("sinusoidal", "How position is marked.")


class TransformerEncoder(Encoder, name="transformer"):
    """Layers of self-attention and feed-forward sublayers (Vaswani et al. 2017)."""

    class Options(TransformerOptions, Encoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.layers = nn.ModuleList(EncoderLayer(options, self.dim) for _ in range(options.layers))
        self.input_norm, self.norm = outer_norms(options, self.dim)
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

    def forward(self, x: Tensor, visible: Tensor, positions: Positions) -> Tensor:
        x = self.self_attention(x, visible, positions)
        output: Tensor = self.feed_forward(x)
        return output


class TransformerDecoder(Decoder, name="transformer"):
    """Causal self-attention, attention to any source, then feed-forward (Vaswani et al. 2017)."""

    class Options(TransformerOptions, Decoder.Options):
        attention: Attention.Options = option("multi_head", "How the source is read.")

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.layers = nn.ModuleList(
            DecoderLayer(options, self.dim, memory_dim) for _ in range(options.layers)
        )
        self.input_norm, self.norm = outer_norms(options, self.dim)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        x, positions = self.enter(x, mask, state)
        visible = causal_mask(mask, state)
        outputs = []
        for index, layer in enumerate(self.layers):
            x = layer(x, mask, visible, positions, state.child(index))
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
            reader = CrossAttention(options.attention, dim, memory_dim)
            self.cross_attention = sublayer(reader)
            if not (options.residual or reader.attention.reads_queries):
                raise options.refuse(
                    "residual",
                    "with an `attention` that ignores its queries, only the residual connections "
                    "carry the target's tokens. Keep them, or choose another attention.",
                )
            if options.norm == "pre" and not reader.attention.reads_queries:
                self.cross_attention.norm = nn.Identity()  # nothing would read it
        self.feed_forward = sublayer(FeedForward(options, dim))

    def forward(
        self, x: Tensor, mask: Tensor, visible: Tensor, positions: Positions, state: State
    ) -> Tensor:
        x = self.self_attention(x, visible, positions, state.child("self"))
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
        self.norm = norm(options, dim, wanted=options.norm != "none")
        self.residual = options.residual
        self.pre_norm = options.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        update = self.dropout(self.fit(self.body(self.norm(x) if self.pre_norm else x, *context)))
        x = x + update if self.residual else update
        output: Tensor = x if self.pre_norm else self.norm(x)
        return output


def norm(options: TransformerOptions, dim: int, *, wanted: bool) -> nn.Module:
    if not wanted:
        return nn.Identity()
    kind = nn.LayerNorm if options.norm_type == "layer" else nn.RMSNorm
    return kind(dim, eps=options.norm_eps)


def outer_norms(options: TransformerOptions, dim: int) -> tuple[nn.Module, nn.Module]:
    """Those of the input and the output. Pre-norm layers never normalise their own sum."""
    if options.norm == "none" and not options.input_norm:
        for name in ("norm_type", "norm_eps"):
            if getattr(options, name) != TransformerOptions.model_fields[name].default:
                raise options.refuse(name, "this stack has no norm. Set `norm`, or remove this.")
    first = norm(options, dim, wanted=options.input_norm)
    return first, norm(options, dim, wanted=options.norm == "pre")


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
}


class FeedForward(nn.Module):
    """FFN(x) = activation(x W₁ + b₁) W₂ + b₂.

    Gated (Shazeer 2020), the activations are multiplied by x V + c.
    """

    def __init__(self, options: TransformerOptions, dim: int) -> None:
        super().__init__()
        inner = options.feed_forward or 4 * dim
        self.expand = Linear(dim, inner, options.bias)
        self.activation = ACTIVATIONS[options.activation]()
        self.gated = Linear(dim, inner, options.bias) if options.gated else None
        self.contract = Linear(inner, dim, options.bias)
        self.output_dim = dim
        for linear in filter(None, (self.expand, self.gated, self.contract)):
            nn.init.xavier_uniform_(linear.weight)
            if options.bias:
                nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.activation(self.expand(x))
        result: Tensor = self.contract(inner if self.gated is None else inner * self.gated(x))
        return result
