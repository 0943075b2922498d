"""A linear layer that uses prepacked weights during inference."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar

import torch
from torch import Tensor, nn

Kernel = Callable[[Tensor, Tensor | None], Tensor]
"""Computes x Wᵀ + b from x and b, for one weight W."""

KERNELS: ContextVar[Mapping[Tensor, Kernel] | None] = ContextVar("kernels", default=None)
"""The kernel for each prepacked weight. `Prepacking.applied` sets it for the calling thread."""


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear`, with a prepacked copy of `weight` if there is one."""
    if not torch.is_grad_enabled() and not torch.compiler.is_compiling():
        kernels = KERNELS.get()
        if kernels and (kernel := kernels.get(weight)) and kernels_accept(input):
            return kernel(input, bias)
    return nn.functional.linear(input, weight, bias)


def kernels_accept(input: Tensor) -> bool:
    return input.dtype == torch.float32 and input.is_cpu and input.numel() > 0


class Linear(nn.Linear):
    """A `torch.nn.Linear` that runs on a prepacked weight while Plait scores or predicts on a CPU.

    It has the same arguments, parameters and initialisation.
    """

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def projection(input_dim: int, output_dim: int) -> nn.Module:
    """Return a linear layer without bias, or the identity if the two widths are equal."""
    if input_dim == output_dim:
        return nn.Identity()
    layer = Linear(input_dim, output_dim, bias=False)
    nn.init.xavier_uniform_(layer.weight)
    return layer
