"""Dropout that is faster on a CPU."""

import torch
from torch import Tensor, nn

from plait.ops.hardware import is_under_vmap, runs_eagerly_on_cpu

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """`torch.nn.Dropout`, but faster on a CPU, where drawing random numbers is slow.

    Each call draws a fresh mask from torch's default generator, with four mask elements from each
    64-bit number. The rate is therefore rounded to a multiple of 2^-16, and the scale follows it.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if self.p == 1 or not runs_eagerly_on_cpu(input) or is_under_vmap():
            return super().forward(input)
        count, dropped = input.numel(), min(round(self.p * _LEVELS), _LEVELS - 1)
        bits = torch.empty((count + 3) // 4, dtype=torch.int64, device="cpu")
        draws = bits.random_(-(2**63), None).view(torch.int16)[:count]
        keep = draws.ge_(dropped - _LEVELS // 2)  # in place: converting from bool is much slower
        mask = keep.to(input.dtype).mul_(_LEVELS / (_LEVELS - dropped))
        return input * mask.view(input.shape)
