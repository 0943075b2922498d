"""The pieces of a Transformer layer."""

from torch import Tensor, nn

from plait.nn import Dropout, projection
from plait_transformer.options import TransformerOptions

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}


class FeedForward(nn.Module):
    """FFN(x) = activation(x W₁ + b₁) W₂ + b₂."""

    def __init__(self, options: TransformerOptions, dim: int) -> None:
        super().__init__()
        inner = options.feed_forward or 4 * dim
        self.expand = nn.Linear(dim, inner)
        self.activation = ACTIVATIONS[options.activation]()
        self.contract = nn.Linear(inner, dim)
        self.output_dim = dim
        for linear in (self.expand, self.contract):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.contract(self.activation(self.expand(x)))
        return result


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
        self.norm = nn.Identity() if options.norm == "none" else nn.LayerNorm(dim)
        self.residual = options.residual
        self.pre_norm = options.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        update = self.dropout(self.fit(self.body(self.norm(x) if self.pre_norm else x, *context)))
        x = x + update if self.residual else update
        output: Tensor = x if self.pre_norm else self.norm(x)
        return output


def final_norm(options: TransformerOptions, dim: int) -> nn.Module:
    """Pre-norm layers never normalise their sum, so the stack does it once at the top."""
    return nn.LayerNorm(dim) if options.norm == "pre" else nn.Identity()
