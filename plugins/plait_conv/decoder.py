"""The decoder of ConvS2S (Gehring et al. 2017)."""

from torch import Tensor, nn

from plait.interfaces import Decoder, Memory, State
from plait.nn import CrossAttention, Dropout, causal_windows, last_real
from plait_conv.gated import GatedConvolution, linear, scaled_sum
from plait_conv.options import ConvOptions


class ConvDecoder(Decoder, name="conv"):
    """Causal gated convolutions, each with its own attention to any source (Gehring et al. 2017).

    u = GLU(convolution(h));  c = attend((W u + g) · √½);  h′ = (h + (u + V c) · √½) · √½

    g is the input. With no source, h′ = (h + u) · √½. The paper also multiplies c by the root of
    the source's length, which is left out here.
    """

    class Options(ConvOptions, Decoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.input = linear(self.dim, self.dim, options.dropout)
        self.layers = nn.ModuleList(
            DecoderLayer(options, self.dim, memory_dim) for _ in range(options.layers)
        )
        self.output = linear(self.dim, self.dim, options.dropout)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        embedded, positions = self.enter(x, mask, state)
        x = self.input(embedded)
        outputs = []
        for index, layer in enumerate(self.layers):
            x = layer(x, embedded, positions.queries, mask, state.child(index))
            outputs.append(x)
        x = self.dropout(self.output(x))
        return Memory(x, mask, summary=last_real(x, mask), layers=(*outputs[:-1], x))


class DecoderLayer(nn.Module):
    def __init__(self, options: ConvDecoder.Options, dim: int, memory_dim: int | None) -> None:
        super().__init__()
        self.window = options.window
        self.dropout = Dropout(options.dropout)
        self.convolution = GatedConvolution(dim, options.window, options.dropout)
        if memory_dim is not None:
            self.attention = CrossAttention(options.attention, dim, memory_dim)
            queried = self.attention.attention.reads_queries
            self.query = linear(dim, dim, options.dropout) if queried else nn.Identity()
            self.context = linear(self.attention.output_dim, dim, options.dropout)

    def forward(
        self, x: Tensor, embedded: Tensor, steps: Tensor, mask: Tensor, state: State
    ) -> Tensor:
        update = self.convolution(causal_windows(self.dropout(x), mask, self.window, state))
        if state.memory is not None:
            queries = scaled_sum(self.query(update), embedded)
            context = self.attention(queries, steps, mask, state.child("attention"))
            update = scaled_sum(update, self.context(context))
        return scaled_sum(x, update)
