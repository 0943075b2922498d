"""Sinusoidal positions (Vaswani et al. 2017)."""

import torch
from torch import Tensor

from plait.interfaces import PositionalEncoding, PositionSite, option


class Sinusoidal(PositionalEncoding, name="sinusoidal"):
    """Fixed waves added to the input, for any length (Vaswani et al. 2017).

    PE[p, 2i] = sin(p / base^(2i/d));  PE[p, 2i+1] = cos(p / base^(2i/d))
    """

    class Options(PositionalEncoding.Options):
        base: float = option(10_000.0, "The longest wavelength is about 2π times this.", gt=1)
        interleaved: bool = option(True, "If false, all the sines come first, as in Marian.")

    options: Options

    def __init__(self, options: Options, site: PositionSite) -> None:
        super().__init__(options, site)
        self.dim = site.dim

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        angles = wave_angles(positions, self.dim, self.options.base)
        axis = -1 if self.options.interleaved else -2
        waves = torch.stack([angles.sin(), angles.cos()], dim=axis).flatten(-2)
        return x + waves[..., : self.dim].to(x.dtype)


def wave_angles(positions: Tensor, dim: int, base: float) -> Tensor:
    """p / base^(2i/dim) for each pair i of `dim` features: [N, T] gives [N, T, ⌈dim / 2⌉]."""
    # Computed in float32 at each call: a stored table would lose its precision in bfloat16.
    even = torch.arange(0, dim, 2, device=positions.device, dtype=torch.float32)
    angles: Tensor = positions.unsqueeze(-1) * base ** (-even / dim)
    return angles
