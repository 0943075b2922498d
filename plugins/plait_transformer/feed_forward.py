"""The network that a Transformer layer applies to each token."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from plait.nn import Linear
from plait_transformer.options import TransformerOptions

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
