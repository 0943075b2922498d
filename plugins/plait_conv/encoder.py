"""The encoder of ConvS2S (Gehring et al. 2017)."""

from torch import Tensor, nn

from plait.interfaces import Encoder, Memory
from plait.nn import centred_windows
from plait_conv.gated import GatedConvolution, linear, scaled_sum
from plait_conv.options import ConvOptions


class ConvEncoder(Encoder, name="conv"):
    """Gated convolutions with scaled residual connections (Gehring et al. 2017).

    h′ = (h + GLU(convolution(h))) · √½

    Attention compares queries with the states z, but averages (z + e) · √½, where e is the input.
    """

    class Options(ConvOptions, Encoder.Options):
        pass

    options: Options

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.input = linear(self.dim, self.dim, options.dropout)
        self.layers = nn.ModuleList(
            GatedConvolution(self.dim, options.window, options.dropout)
            for _ in range(options.layers)
        )
        self.output = linear(self.dim, self.dim, options.dropout)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        embedded, _ = self.enter(x, mask)
        x = self.input(embedded)
        outputs = []
        for layer in self.layers:
            x = scaled_sum(x, layer(centred_windows(self.dropout(x), mask, self.options.window)))
            outputs.append(x)
        x = self.output(x)
        return Memory(x, mask, layers=(*outputs[:-1], x), values=scaled_sum(x, embedded))
