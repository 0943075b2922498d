"""The Gated DeltaNet mixer."""

import torch
from torch import Tensor
from torch.nn import functional

from plait.interfaces import Mixer, MixerSite, Positions, State, option
from plait.nn import Linear
from plait_recurrent.mixer_layers import (
    DepthwiseConv,
    GroupRmsNorm,
    new_log_rates,
    new_time_step_bias,
)
from plait_recurrent.scans import at_least_float32, delta_scan


class GatedDeltaNet(Mixer, name="gated_deltanet"):
    """The gated delta rule: a decaying memory that overwrites a key's value (Yang et al. 2025).

    q, k, v = silu(conv(W x)), with q and k of length 1;  β = σ(w · x);
    α = exp(−A softplus(w′ · x + b));  Sₜ = αₜ (I − βₜ kₜ kₜᵀ) Sₜ₋₁ + βₜ kₜ vₜᵀ;
    outputₜ = Wₒ (rms_norm(Sₜᵀ qₜ / √d) ⊙ silu(W_g xₜ))
    """

    class Options(Mixer.Options):
        heads: int = option(4, "Number of heads of queries and keys.", ge=1)
        head_dim: int | None = option(
            None, "Width of a query or key. Defaults to `dim` / `heads`, rounded up.", ge=1
        )
        value_heads: int | None = option(
            None, "Number of heads of values: `heads` by default, or a multiple of it.", ge=1
        )
        value_head_dim: int | None = option(None, "Width of a value. Defaults to `head_dim`.", ge=1)
        negative_eigenvalues: bool = option(
            False, "Let β reach 2, so that the state can track parity (Grazzi et al. 2025)."
        )
        kernel_size: int = option(4, "Number of tokens that the convolution reads.", ge=1)
        chunk_size: int = option(64, "Tokens in a chunk. It affects only speed and memory.", ge=1)

    options: Options

    def __init__(self, options: Options, site: MixerSite) -> None:
        super().__init__(options, site)
        heads = options.value_heads or options.heads
        if heads % options.heads:
            raise options.refuse(
                "value_heads",
                f"{heads} heads of values cannot be split among {options.heads} `heads` of keys. "
                f"Set it to a multiple of {options.heads}.",
            )
        self.repeats = heads // options.heads
        self.head_dim = options.head_dim or -(-site.dim // options.heads)
        self.value_head_dim = options.value_head_dim or self.head_dim
        inner = heads * self.value_head_dim
        self.conv_widths = [*[options.heads * self.head_dim] * 2, inner]  # q, k and v
        self.widths = [sum(self.conv_widths), inner, heads, heads]  # those, the gate, β and α
        self.in_proj = Linear(site.dim, sum(self.widths), bias=False)
        self.conv1d = DepthwiseConv(sum(self.conv_widths), options.kernel_size, bias=False)
        self.dt_bias = new_time_step_bias(heads)
        self.A_log = new_log_rates(heads)
        self.norm = GroupRmsNorm(self.value_head_dim, site.norm_eps)
        self.out_proj = Linear(inner, site.dim, bias=False)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        projected = self.in_proj(x)
        mixed, gate, beta, step = at_least_float32(projected).split(self.widths, dim=-1)
        mixed = functional.silu(self.conv1d(mixed, mask, state.child("conv")))
        queries, keys, values = mixed.split(self.conv_widths, dim=-1)
        beta = beta.sigmoid() * (2 if self.options.negative_eigenvalues else 1)
        log_decay = -at_least_float32(self.A_log).exp() * functional.softplus(step + self.dt_bias)
        padding = ~mask.unsqueeze(-1)
        outputs, state.per_hypothesis["memory"] = delta_scan(
            self._heads_of_length(queries, self.head_dim**-0.5),
            self._heads_of_length(keys, 1.0),
            values.unflatten(-1, (-1, self.value_head_dim)),
            log_decay.masked_fill(padding, 0),
            beta.masked_fill(padding, 0),
            state.per_hypothesis.get("memory"),
            self.options.chunk_size,
        )
        outputs = self.norm(outputs).flatten(-2) * functional.silu(gate)
        output: Tensor = self.out_proj(outputs.to(projected.dtype))
        return output

    def _heads_of_length(self, x: Tensor, length: float) -> Tensor:
        """Split queries or keys into heads of this L2 norm, one for each head of values."""
        x = x.unflatten(-1, (-1, self.head_dim))
        x = x * (length * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt())
        return x if self.repeats == 1 else torch.repeat_interleave(x, self.repeats, dim=-2)
