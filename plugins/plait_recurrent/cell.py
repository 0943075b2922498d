"""One recurrent layer, on torch's fused kernels."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from plait.interfaces import State
from plait.nn import Dropout, last_real


class Cell(nn.Module):
    """Reads x [N, T, I] from left to right, and gives each token's h [N, T, dim].

    What passes from token to token is the carry [N, vectors · dim], which begins with h. It starts
    as zeros unless `state` holds one.
    """

    fused: ClassVar[type[nn.RNN | nn.GRU | nn.LSTM]]
    vectors = 1

    def __init__(self, input_dim: int, dim: int, weight_dropout: float = 0.0) -> None:
        super().__init__()
        self.dim = dim
        self.weight_dropout = Dropout(weight_dropout)
        self.kernel = self.new_kernel(input_dim)
        # Each gate's U starts orthogonal, so that a state neither fades nor swells on its way.
        for gate in self.weights[1].detach().split(dim):
            nn.init.orthogonal_(gate)

    def new_kernel(self, input_dim: int) -> nn.RNNBase:
        return self.fused(input_dim, self.dim, batch_first=True)

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Tensor:
        before = state.per_hypothesis.get("carry")
        if before is None:
            before = x.new_zeros(x.size(0), self.vectors * self.dim)
        # Rounding errors pile up from step to step, so mixed precision stops at the recurrence.
        dtype = self.weights[0].dtype
        x, before = x.to(dtype), before.to(dtype)
        with _no_autocast(x.device):
            padded = state.continues and x.size(1) > 1
            outputs, after = self.scan(x, before, mask if padded else None)
        state.per_hypothesis["carry"] = advance(before, after, mask, state)
        return outputs

    @property
    def weights(self) -> list[nn.Parameter]:
        """The kernel's parameters, in the order that torch's cell functions take them."""
        return self.kernel.all_weights[0]

    def hidden(self, carry: Tensor) -> Tensor:
        """The h in a carry, as one token: [N, 1, dim]."""
        return (carry if self.vectors == 1 else carry[:, : self.dim]).unsqueeze(1)

    def scan(self, x: Tensor, carry: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Every h, and the carry after the last real token, or with no mask after the last of all.

        The kernel runs on through the padding, since packed sequences train slowly on a CPU.
        """
        outputs, last = self.run_kernel(x, carry.unsqueeze(0).contiguous())
        return outputs, last.squeeze(0) if mask is None else last_real(outputs, mask)

    def run_kernel(self, *inputs: object) -> Any:
        if not (self.training and self.weight_dropout.p > 0):
            return self.kernel(*inputs)
        dropped = {"weight_hh_l0": self.weight_dropout(self.weights[1])}  # Merity et al. 2018
        return torch.func.functional_call(self.kernel, dropped, inputs)


def advance(before: Tensor, after: Tensor, mask: Tensor, state: State) -> Tensor:
    """`after`, but `before` in rows of mere padding, if a later call may go on from them."""
    if not state.continues:
        return after
    return torch.where(mask[:, 0].view(-1, *[1] * (after.dim() - 1)), after, before)


def _no_autocast(device: torch.device) -> AbstractContextManager[object]:
    if torch.amp.autocast_mode.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
