"""The layers that the window encoder and decoder share."""

from torch import Tensor, nn

from plait.interfaces import Options, option
from plait.nn import Dropout, Linear


class PerceptronOptions(Options):
    layers: int = option(1, "Number of tanh layers. Only the first reads the window.", ge=1)


class Perceptron(nn.Module):
    """h₁ = tanh(W₁ · window + b₁);  hₙ = tanh(Wₙ hₙ₋₁ + bₙ)"""

    def __init__(self, layers: int, window: int, dim: int, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout
        self.linears = nn.ModuleList(
            Linear(dim if below else window * dim, dim) for below in range(layers)
        )

    def forward(self, windows: Tensor) -> list[Tensor]:
        """Each layer's outputs, lowest first."""
        outputs: list[Tensor] = []
        for linear in self.linears:
            outputs.append(linear(self.dropout(outputs[-1]) if outputs else windows).tanh())
        return outputs
