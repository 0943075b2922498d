"""The dense layer, activation and norm that BERT and ModernBERT put before an output layer."""

from typing import Literal

from torch import Tensor, nn

from plait.interfaces import Options, option
from plait.ops.linear import Linear


class TransformOptions(Options):
    """A dense layer, an activation and a layer norm. The defaults are ModernBERT's."""

    activation: Literal["gelu", "gelu_tanh", "relu", "silu"] = option("gelu", "The activation.")
    bias: bool = option(False, "Add a bias to the dense layer.")
    norm_bias: bool = option(False, "Add a bias to the norm.")
    norm_eps: float = option(1e-5, "The epsilon that the norm adds to the variance.", gt=0)


class Transform(nn.Module):
    """LayerNorm(activation(W h + b)), which keeps the width."""

    def __init__(self, options: TransformOptions, dim: int) -> None:
        super().__init__()
        self.options = options
        self.dense = Linear(dim, dim, options.bias)
        self.activation = {
            "gelu": nn.GELU(),
            "gelu_tanh": nn.GELU(approximate="tanh"),
            "relu": nn.ReLU(),
            "silu": nn.SiLU(),
        }[options.activation]
        self.norm = nn.LayerNorm(dim, options.norm_eps, bias=options.norm_bias)

    def forward(self, states: Tensor) -> Tensor:
        transformed: Tensor = self.norm(self.activation(self.dense(states)))
        return transformed


class TransformedLinear(Linear):
    """A linear layer that first applies a `Transform`, if its options are given."""

    def __init__(self, input_dim: int, output_dim: int, transform: TransformOptions | None) -> None:
        super().__init__(input_dim, output_dim)
        self.transform = None if transform is None else Transform(transform, input_dim)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input if self.transform is None else self.transform(input))
