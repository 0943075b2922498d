"""When a fast path with a hand-written gradient may stand in for torch's own operations."""

from typing import Any

import torch
from torch.autograd import forward_ad


def allows_custom_backward() -> bool:
    """Whether ordinary eager autograd is recording.

    It is not under `no_grad`, `torch.func`, forward-mode differentiation, a compiler or a tracer.
    """
    return torch.is_grad_enabled() and not (
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_under_vmap() -> bool:
    functorch: Any = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or []
    return any(each.key() == functorch.TransformType.Vmap for each in transforms)


def is_batched(gradient: torch.Tensor) -> bool:
    """Whether a backward pass has been given many gradients at once, by either kind of vmap."""
    functorch: Any = torch._C._functorch
    return bool(functorch.is_legacy_batchedtensor(gradient)) or is_under_vmap()
