"""The short convolution, norm and decay parameters that Mamba-2 and Gated DeltaNet share."""

import math

import torch
from torch import Tensor, nn

from plait.interfaces import State
from plait.nn import prepend_past


class DepthwiseConv(nn.Conv1d):
    """A causal convolution of each feature of x [N, T, dim] by itself, in the type of x."""

    def __init__(self, dim: int, size: int, bias: bool) -> None:
        super().__init__(dim, dim, size, groups=dim, bias=bias)

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Tensor:  # type: ignore[override]
        taps = self.weight.squeeze(1).T.contiguous()
        tokens = prepend_past(x, mask, len(taps), state)
        output = x * taps[-1] if self.bias is None else torch.addcmul(self.bias, x, taps[-1])
        for start, tap in enumerate(taps[:-1]):
            output = torch.addcmul(output, tokens.narrow(1, start, x.size(1)), tap)
        return output


class GroupRmsNorm(nn.Module):
    """RMSNorm over the last dimension of x [..., groups, width].

    With `dim` = width, the groups share their gains. With groups · width, each has its own.
    """

    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        scale = (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return x * scale * self.weight.view(-1, x.size(-1))


def new_log_rates(heads: int) -> nn.Parameter:
    """Return log A, for decay rates A between 1 and 16."""
    return nn.Parameter(torch.empty(heads).uniform_(0, math.log(16)))


def new_time_step_bias(heads: int, low: float = 0.001, high: float = 0.1) -> nn.Parameter:
    """Return biases whose softplus lies between `low` and `high`, about log-uniformly."""
    bounds = (step + math.log(-math.expm1(-step)) for step in (low, high))
    return nn.Parameter(torch.empty(heads).uniform_(*bounds))
