"""Dropout with cheap masks."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from plait.ops.hardware import is_under_vmap, runs_eagerly_on_cpu

_LEVELS = 2**16
_POOL = 2**22
_SMALL = 2**12


class Dropout(nn.Dropout):
    """`torch.nn.Dropout`, but cheaper on a CPU, where drawing random numbers is slow.

    A mask is a stretch, from a random place, of four million entries that are drawn once. The
    rate is rounded to a multiple of 2^-16, and the scale follows the rounded rate.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if self.p == 1 or not runs_eagerly_on_cpu(input) or is_under_vmap():
            return super().forward(input)
        count = input.numel()
        if _SMALL < count <= _POOL // 2:
            start = int(torch.randint(_POOL - count, ()))
            mask = _pool(self.p, input.dtype)[start : start + count]
        else:
            mask = _draw(count, self.p, input.dtype, None)
        return input * mask.view(input.shape)


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _pool(rate: float, dtype: torch.dtype) -> Tensor:
    return _draw(_POOL, rate, dtype, torch.Generator().manual_seed(0))


def _draw(count: int, rate: float, dtype: torch.dtype, generator: torch.Generator | None) -> Tensor:
    """Four entries come from each random number."""
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    bits = torch.empty((count + 3) // 4, dtype=torch.int64, device="cpu")
    draws = bits.random_(-(2**63), None, generator=generator).view(torch.int16)[:count]
    return (draws >= dropped - _LEVELS // 2).to(dtype).mul_(_LEVELS / (_LEVELS - dropped))
