"""The linear attention mixer."""

from torch import Tensor, nn
from torch.nn import functional

from plait.interfaces import Mixer, MixerSite, Positions, State, option
from plait.nn import Linear
from plait_recurrent.scans import at_least_float32, linear_scan


class LinearAttention(Mixer, name="linear_attention"):
    """Causal attention whose weights are products of features (Katharopoulos et al. 2020).

    headₜ = Σ φ(qₜ) · φ(kₛ) vₛ / Σ φ(qₜ) · φ(kₛ) over s ≤ t, where φ(x) = elu(x) + 1

    It has no sense of order, so it needs a `position` that is added to the input.
    """

    class Options(Mixer.Options):
        heads: int = option(4, "Number of heads.", ge=1)
        head_dim: int | None = option(
            None, "Width of a head. Defaults to `dim` / `heads`, rounded up.", ge=1
        )
        bias: bool = option(True, "Add biases to the projections.")
        chunk_size: int = option(64, "Tokens in a chunk. It affects only speed and memory.", ge=1)

    options: Options

    def __init__(self, options: Options, site: MixerSite) -> None:
        super().__init__(options, site)
        self.head_dim = options.head_dim or -(-site.dim // options.heads)
        inner = options.heads * self.head_dim
        self.in_proj = Linear(site.dim, 3 * inner, options.bias)
        self.out_proj = Linear(inner, site.dim, options.bias)
        for linear in (self.in_proj, self.out_proj):
            nn.init.xavier_uniform_(linear.weight)
            if options.bias:
                nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        projected = self.in_proj(x)
        heads = at_least_float32(projected).unflatten(-1, (3, -1, self.head_dim))
        queries, keys, values = heads.unbind(2)
        outputs, state.per_hypothesis["memory"] = linear_scan(
            _features(queries),
            _features(keys) * mask[:, :, None, None],
            functional.pad(values, (0, 1), value=1.0),  # a value of 1 sums the weights
            state.per_hypothesis.get("memory"),
            self.options.chunk_size,
        )
        sums, total_weight = outputs.split([self.head_dim, 1], dim=-1)
        averages = sums * (total_weight + 1e-6).reciprocal()
        output: Tensor = self.out_proj(averages.flatten(-2).to(projected.dtype))
        return output


def _features(x: Tensor) -> Tensor:
    """Compute elu(x) + 1 without adding 1, which would round the small values away."""
    positive = x.relu()
    return (x - positive).exp() + positive
