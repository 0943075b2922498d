"""What surrounds each attention and feed-forward network of a Transformer."""

from torch import Tensor, nn

from plait.nn import Dropout, projection
from plait_transformer.options import TransformerOptions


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
        self.norm = norm(options, dim, wanted=options.norm != "none")
        self.residual = options.residual
        self.pre_norm = options.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        update = self.dropout(self.fit(self.body(self.norm(x) if self.pre_norm else x, *context)))
        x = x + update if self.residual else update
        output: Tensor = x if self.pre_norm else self.norm(x)
        return output


def norm(options: TransformerOptions, dim: int, *, wanted: bool) -> nn.Module:
    if not wanted:
        return nn.Identity()
    kind = nn.LayerNorm if options.norm_type == "layer" else nn.RMSNorm
    return kind(dim, eps=options.norm_eps)


def outer_norms(options: TransformerOptions, dim: int) -> tuple[nn.Module, nn.Module]:
    """Those of the input and the output. Pre-norm layers never normalise their own sum."""
    if options.norm == "none" and not options.input_norm:
        for name in ("norm_type", "norm_eps"):
            if getattr(options, name) != TransformerOptions.model_fields[name].default:
                raise options.refuse(name, "this stack has no norm. Set `norm`, or remove this.")
    first = norm(options, dim, wanted=options.input_norm)
    return first, norm(options, dim, wanted=options.norm == "pre")
