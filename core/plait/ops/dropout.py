"""Dropout with cheap masks."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """`torch.nn.Dropout`, but on a CPU four mask entries come from each random number.

    The rate is rounded to a multiple of 2^-16, and the scale follows the rounded rate.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if input.device.type != "cpu":
            return super().forward(input)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        bits = torch.empty((input.numel() + 3) // 4, dtype=torch.int64, device=input.device)
        draws = bits.random_(-(2**63), None).view(torch.int16)[: input.numel()].view(input.shape)
        keep = (draws >= dropped - _LEVELS // 2).to(input.dtype)
        return input * keep.mul_(_LEVELS / (_LEVELS - dropped))
