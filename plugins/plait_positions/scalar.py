"""How the naive schemes put one number into a vector."""

import torch
from torch import Tensor


def add_to_half(x: Tensor, numbers: Tensor) -> Tensor:
    """Add numbers [N, T] to every other feature of x [N, T, D].

    Were they added to all, a layer norm would take them straight out again with the mean.
    """
    even = torch.arange(x.size(-1), device=x.device) % 2 == 0
    return x + (numbers.unsqueeze(-1) * even).to(x.dtype)
