"""The minGRU mixer."""

from torch import Tensor, nn

from plait.interfaces import Mixer, MixerSite, Positions, State, option
from plait.nn import Linear
from plait_recurrent.scans import at_least_float32, elementwise_scan


class MinGru(Mixer, name="min_gru"):
    """A GRU whose gate reads only the input, so that it trains in parallel (Feng et al. 2024).

    zₜ = σ(W_z xₜ + b_z);  hₜ = (1 − zₜ) ⊙ hₜ₋₁ + zₜ ⊙ (W xₜ + b);  outputₜ = Wₒ hₜ
    """

    class Options(Mixer.Options):
        expansion: int = option(1, "The state's width, as a multiple of `dim`.", ge=1)

    def __init__(self, options: Options, site: MixerSite) -> None:
        super().__init__(options, site)
        inner = options.expansion * site.dim
        self.gate = Linear(site.dim, inner)
        self.candidate = Linear(site.dim, inner)
        self.out_proj = Linear(inner, site.dim, bias=False)
        # The features start with memories of about 1 to 50 tokens, so gradients reach far back.
        nn.init.uniform_(self.gate.bias, -4, 2)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        candidates = self.candidate(x)
        update = at_least_float32(self.gate(x)).sigmoid() * mask.unsqueeze(-1)
        hidden, state.per_hypothesis["hidden"] = elementwise_scan(
            1 - update, update * candidates, state.per_hypothesis.get("hidden")
        )
        output: Tensor = self.out_proj(hidden.to(candidates.dtype))
        return output
