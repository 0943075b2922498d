"""The pieces of a convolutional layer, each made to keep the variance of its input."""

from torch import Tensor, nn
from torch.nn import functional

from plait.nn import Linear


class GatedConvolution(nn.Module):
    """[a; b] = W · window + bias;  output = a ⊙ σ(b)  (Dauphin et al. 2017)"""

    def __init__(self, dim: int, window: int, dropout: float) -> None:
        super().__init__()
        # A gate that is half open quarters the variance.
        self.linear = linear(window * dim, 2 * dim, dropout, gain=4)

    def forward(self, windows: Tensor) -> Tensor:
        return functional.glu(self.linear(windows))


def linear(input_dim: int, output_dim: int, dropout: float, gain: float = 1) -> Linear:
    """A layer initialised as in section 3.5 of Gehring et al. (2017)."""
    layer = Linear(input_dim, output_dim)
    nn.init.normal_(layer.weight, std=(gain * (1 - dropout) / input_dim) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def scaled_sum(a: Tensor, b: Tensor) -> Tensor:
    """(a + b) · √½"""
    total: Tensor = (a + b) * 0.5**0.5
    return total
