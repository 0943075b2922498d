"""The Transformer's decoder (Vaswani et al. 2017)."""

from torch import Tensor, nn

from plait.interfaces import Attention, Decoder, Memory, Positions, State, option
from plait.nn import CrossAttention, SelfAttention, causal_mask, last_real
from plait_transformer.feed_forward import FeedForward
from plait_transformer.options import TransformerOptions
from plait_transformer.sublayer import Sublayer, outer_norms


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
