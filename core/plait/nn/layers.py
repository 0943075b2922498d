"""Building blocks for convolutional and recurrent stacks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from plait.interfaces.memory import Memory
from plait.interfaces.state import State
from plait.ops.functional import per_hypothesis
from plait.ops.linear import Linear


def centred_windows(x: Tensor, mask: Tensor, size: int) -> Tensor:
    """The `size` tokens around each of x [B, S, D], in reading order: [B, S, size · D].

    Beyond either end of a sentence there are zeros. An even window reaches further to the right.
    """
    real = x.masked_fill(~mask.unsqueeze(-1), 0)
    return _side_by_side(functional.pad(real, (0, 0, (size - 1) // 2, size // 2)), size)


def causal_windows(x: Tensor, mask: Tensor, size: int, state: State) -> Tensor:
    """The `size` tokens that end at each of x [N, T, D], in reading order: [N, T, size · D].

    Before a sentence there are zeros. `state` keeps the last real tokens for the next call.
    """
    past = state.per_hypothesis.get("window")
    if past is None:
        past = x.new_zeros(x.size(0), size - 1, x.size(-1))
    tokens = torch.cat([past, x], dim=1)
    if state.continues:
        last = mask.sum(1, keepdim=True) + torch.arange(size - 1, device=x.device)
        state.per_hypothesis["window"] = tokens.gather(1, last.unsqueeze(-1).expand_as(past))
    return _side_by_side(tokens, size)


def _side_by_side(tokens: Tensor, size: int) -> Tensor:
    length = tokens.size(1) - size + 1
    return torch.cat([tokens.narrow(1, start, length) for start in range(size)], dim=-1)


class Bridge(nn.Module):
    """s₀ = tanh(W · summary + b)."""

    def __init__(self, memory_dim: int, dim: int) -> None:
        super().__init__()
        self.linear = Linear(memory_dim, dim)

    def forward(self, memory: Memory, hypotheses: int) -> Tensor:
        """[N, dim], one row for each of the N hypotheses."""
        return per_hypothesis(self.linear(memory.summary).tanh(), hypotheses)
