"""From any encoder to a decoder's first state."""

from torch import Tensor, nn

from plait.interfaces.memory import Memory
from plait.ops.functional import per_hypothesis
from plait.ops.linear import Linear


class Bridge(nn.Module):
    """s₀ = tanh(W · summary + b)."""

    def __init__(self, memory_dim: int, dim: int) -> None:
        super().__init__()
        self.linear = Linear(memory_dim, dim)

    def forward(self, memory: Memory, hypotheses: int) -> Tensor:
        """[N, dim], one row for each of the N hypotheses."""
        return per_hypothesis(self.linear(memory.summary).tanh(), hypotheses)
