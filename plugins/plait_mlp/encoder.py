"""The window network (Collobert et al. 2011)."""

from torch import Tensor

from plait.interfaces import Encoder, Memory, option
from plait.nn import centred_windows
from plait_mlp.perceptron import Perceptron, PerceptronOptions


class MlpEncoder(Encoder, name="mlp"):
    """One small network, applied to the window around each token (Collobert et al. 2011).

    hₜ = tanh(W [xₜ₋₁; xₜ; xₜ₊₁] + b), for a window of 3.
    """

    class Options(PerceptronOptions, Encoder.Options):
        window: int = option(3, "How many tokens are read, with each token in the middle.", ge=1)

    options: Options

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.layers = Perceptron(options.layers, options.window, self.dim, self.dropout)
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, _ = self.enter(x, mask)
        outputs = self.layers(centred_windows(x, mask, self.options.window))
        return Memory(outputs[-1], mask, layers=tuple(outputs))
