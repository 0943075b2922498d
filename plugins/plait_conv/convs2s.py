"""The encoder and decoder of ConvS2S (Gehring et al. 2017)."""

from torch import Tensor, nn
from torch.nn import functional

from plait.interfaces import Decoder, Encoder, Memory, Options, PositionalEncoding, State, option
from plait.nn import CrossAttention, Dropout, Linear, causal_windows, centred_windows, last_real


class ConvOptions(Options):
    layers: int = option(3, "Number of layers.", ge=1)
    window: int = option(3, "The kernel size, in tokens.", ge=1)
    position: PositionalEncoding.Options = option("learned", "The positional encoding.")


class ConvEncoder(Encoder, name="conv"):
    """Gated convolutions with scaled residual connections (Gehring et al. 2017).

    h′ = (h + GLU(convolution(h))) · √½

    For attention, the keys are the states z and the values are (z + e) · √½, where e is the input.
    """

    class Options(ConvOptions, Encoder.Options):
        pass

    options: Options

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.input = _linear(self.dim, self.dim, options.dropout)
        self.layers = nn.ModuleList(
            GatedConvolution(self.dim, options.window, options.dropout)
            for _ in range(options.layers)
        )
        self.output = _linear(self.dim, self.dim, options.dropout)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        embedded, _ = self.enter(x, mask)
        x = self.input(embedded)
        outputs = []
        for layer in self.layers:
            x = _scaled_sum(x, layer(centred_windows(self.dropout(x), mask, self.options.window)))
            outputs.append(x)
        x = self.output(x)
        return Memory(x, mask, layers=(*outputs[:-1], x), values=_scaled_sum(x, embedded))


class ConvDecoder(Decoder, name="conv"):
    """Causal gated convolutions, each with its own cross-attention (Gehring et al. 2017).

    u = GLU(convolution(h));  c = attend((W u + g) · √½);  h′ = (h + (u + V c) · √½) · √½

    g is the input. With no source, h′ = (h + u) · √½. The paper also multiplies c by the square
    root of the source's length, which is left out here.
    """

    class Options(ConvOptions, Decoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.input = _linear(self.dim, self.dim, options.dropout)
        self.layers = nn.ModuleList(
            DecoderLayer(options, self.dim, memory_dim) for _ in range(options.layers)
        )
        self.output = _linear(self.dim, self.dim, options.dropout)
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
            uses_queries = self.attention.attention.reads_queries
            self.query = _linear(dim, dim, options.dropout) if uses_queries else nn.Identity()
            self.context = _linear(self.attention.output_dim, dim, options.dropout)

    def forward(
        self, x: Tensor, embedded: Tensor, steps: Tensor, mask: Tensor, state: State
    ) -> Tensor:
        update = self.convolution(causal_windows(self.dropout(x), mask, self.window, state))
        if state.memory is not None:
            queries = _scaled_sum(self.query(update), embedded)
            context = self.attention(queries, steps, mask, state.child("attention"))
            update = _scaled_sum(update, self.context(context))
        return _scaled_sum(x, update)


class GatedConvolution(nn.Module):
    """[a; b] = W · window + bias;  output = a ⊙ σ(b)  (Dauphin et al. 2017)"""

    def __init__(self, dim: int, window: int, dropout: float) -> None:
        super().__init__()
        # A gate that is half open quarters the variance.
        self.linear = _linear(window * dim, 2 * dim, dropout, gain=4)

    def forward(self, windows: Tensor) -> Tensor:
        return functional.glu(self.linear(windows))


def _linear(input_dim: int, output_dim: int, dropout: float, gain: float = 1) -> Linear:
    """Return a linear layer initialised as in section 3.5 of Gehring et al. (2017)."""
    layer = Linear(input_dim, output_dim)
    nn.init.normal_(layer.weight, std=(gain * (1 - dropout) / input_dim) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def _scaled_sum(a: Tensor, b: Tensor) -> Tensor:
    """Return (a + b) · √½, which preserves the variance of the inputs."""
    total: Tensor = (a + b) * 0.5**0.5
    return total
