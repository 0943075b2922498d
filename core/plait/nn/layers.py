"""Building blocks for convolutional and recurrent stacks.

A linear layer over windows is a convolution. On a CPU it trains faster than `torch.nn.Conv1d`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from plait.interfaces.memory import Memory
from plait.interfaces.state import State
from plait.ops.functional import per_hypothesis
from plait.ops.linear import Linear


def centred_windows(x: Tensor, mask: Tensor, size: int) -> Tensor:
    """Concatenate the `size` tokens around each token of x [B, S, D], giving [B, S, size · D].

    Both ends of a sentence are padded with zeros. An even window extends further to the right.
    """
    real = x.masked_fill(~mask.unsqueeze(-1), 0)
    return _concatenate_windows(functional.pad(real, (0, 0, (size - 1) // 2, size // 2)), size)


def causal_windows(x: Tensor, mask: Tensor, size: int, state: State) -> Tensor:
    """Concatenate the `size` tokens that end at each token of x [N, T, D]: [N, T, size · D].

    The start of a sentence is padded with zeros. `state` keeps the last tokens for the next call.
    """
    return _concatenate_windows(prepend_past(x, mask, size, state), size)


def prepend_past(x: Tensor, mask: Tensor, size: int, state: State) -> Tensor:
    """Put the `size` − 1 tokens that came before x [N, T, D] in front of it, or zeros at first."""
    past = state.per_hypothesis.get("window")
    if past is None:
        past = x.new_zeros(x.size(0), size - 1, x.size(-1))
    tokens = torch.cat([past, x], dim=1)
    if state.continues:
        last = mask.sum(1, keepdim=True) + torch.arange(size - 1, device=x.device)
        state.per_hypothesis["window"] = tokens.gather(1, last.unsqueeze(-1).expand_as(past))
    return tokens


def _concatenate_windows(tokens: Tensor, size: int) -> Tensor:
    length = tokens.size(1) - size + 1
    return torch.cat([tokens.narrow(1, start, length) for start in range(size)], dim=-1)


class Bridge(nn.Module):
    """Computes a decoder's initial state from any encoder: s₀ = tanh(W · summary + b)."""

    def __init__(self, memory_dim: int, dim: int) -> None:
        super().__init__()
        self.linear = Linear(memory_dim, dim)

    def forward(self, memory: Memory, hypotheses: int) -> Tensor:
        """Return the initial state [N, dim], with one row for each of the N hypotheses."""
        return per_hypothesis(self.linear(memory.summary).tanh(), hypotheses)
