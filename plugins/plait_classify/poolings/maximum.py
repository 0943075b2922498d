"""Each feature at its strongest."""

import torch
from torch import Tensor

from plait.interfaces import Memory, Pooling


class MaxPooling(Pooling, name="max"):
    """Each feature's largest value over time (Collobert et al. 2011): vᵢ = maxₜ hₜᵢ."""

    def forward(self, memory: Memory) -> Tensor:
        states, real = memory.states, memory.mask.unsqueeze(-1)
        largest = states.masked_fill(~real, torch.finfo(states.dtype).min).max(1).values
        return largest.masked_fill(~real.any(1), 0)
