"""The loss of an output layer over a vocabulary, fused with that layer where possible.

The head runs as usual, with its hooks, wrappers and parametrizations. A call of
`torch.nn.functional.linear` inside it returns a placeholder, which is computed as soon as any other
torch operation follows. Only a placeholder that the head returns untouched, and that nothing else
refers to, is fused with the loss. So nothing here needs to know how a module can be modified.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from plait.ops.cross_entropy import cross_entropy, linear_cross_entropy
from plait.ops.hardware import allows_custom_backward


def head_loss(
    head: nn.Module, states: Tensor, labels: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Compute `cross_entropy(head(states), labels, smoothing)` for states [M, D] and labels [M].

    The head is called once, like any module. If its last operation is a linear layer, as in a head
    from `Model.token_head`, that layer is fused with the loss, which takes less time and far less
    memory.
    """
    device = states.device.type
    fusable = device in ("cpu", "cuda") and not _uses_loss_scaling(device)
    logits = _call_deferring_linear(head, states) if fusable else head(states)
    if isinstance(logits, _PendingLinear):
        return linear_cross_entropy(*logits, labels, smoothing)
    return cross_entropy(logits, labels, smoothing)


def sampled_logits(head: nn.Module, states: Tensor, tokens: Tensor, offsets: Tensor) -> Tensor:
    """Compute `head(states)[:, tokens] + offsets` for states [M, D], and tokens and offsets [S].

    In training, a head whose last operation is a linear layer computes only those columns.
    """
    logits = _call_deferring_linear(head, states)
    if not isinstance(logits, _PendingLinear):
        return logits.index_select(1, tokens) + offsets
    bias = offsets if logits.bias is None else logits.bias.index_select(0, tokens) + offsets
    return nn.functional.linear(logits.input, logits.weight.index_select(0, tokens), bias)


def _uses_loss_scaling(device: str) -> bool:
    """Detect fp16, where fused gradients would underflow: they precede the loss scale."""
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16


class _PendingLinear(NamedTuple):
    """The arguments of a call of `linear` that has been deferred."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None


def _call_deferring_linear(module: nn.Module, input: Tensor) -> Tensor | _PendingLinear:
    """Return `module(input)`, or the arguments of the call of `linear` that would produce it."""
    if not allows_custom_backward():
        return cast(Tensor, module(input))
    with _Deferring(input.device.type) as mode:
        output: Tensor = module(input)
    if not isinstance(output, _Placeholder) or output.result is not None:
        mode.compute_latest()
        return output.compute() if isinstance(output, _Placeholder) else output
    pending = output.pending
    del output
    kept = mode.compute_latest()  # a hook may read it after the weights have changed
    return pending if kept is None else kept


def _autocast_type(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _autograd_settings(device: str) -> object:
    """Return the settings that a deferred call would lose, such as activation checkpointing's."""
    autograd: Any = torch._C._autograd
    saving = autograd._top_saved_tensors_default_hooks(True)
    return torch.is_grad_enabled(), _autocast_type(device), saving


class _Deferring(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        self.device, self.settings = device, _autograd_settings(device)
        self.latest: Callable[[], _Placeholder | None] = lambda: None

    def compute_latest(self) -> Tensor | None:
        """Compute the latest placeholder, if anything still refers to it."""
        placeholder = self.latest()
        return None if placeholder is None else placeholder.compute()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.compute_latest()
        args, kwargs = tree_map_only(_Placeholder, _Placeholder.compute, (args, kwargs or {}))
        if func is not nn.functional.linear or kwargs or not self._can_defer(*args):
            return func(*args, **kwargs)
        function: Any = _DeferredLinear
        placeholder = function.apply(*_PendingLinear(*args))
        self.latest = weakref.ref(placeholder)
        return placeholder

    def _can_defer(self, *tensors: Tensor | None) -> bool:
        """Return whether this is an ordinary matmul, made under the caller's autograd settings."""
        given = [each for each in tensors if each is not None]
        return (
            all(type(each) in (Tensor, nn.Parameter) for each in given)
            and all(each.layout == torch.strided for each in given)
            and [each.dim() for each in given] in ([2, 2], [2, 2, 1])
            and _autograd_settings(self.device) == self.settings
        )


class _Placeholder(Tensor):
    """A linear layer's deferred output. Any operation on it receives the real output instead."""

    pending: _PendingLinear
    autocast: torch.dtype | None
    result: Tensor | None

    @staticmethod
    def __new__(cls, pending: _PendingLinear) -> "_Placeholder":
        input, autocast = pending.input, _autocast_type(pending.input.device.type)
        shape, dtype = (len(input), len(pending.weight)), autocast or input.dtype
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=input.device)
        self.pending, self.autocast, self.result = pending, autocast, None
        return self

    def compute(self) -> Tensor:
        if self.result is None:
            self.result = self._linear()
        return self.result

    def _linear(self) -> Tensor:
        device, dtype = self.pending.input.device.type, self.autocast
        with torch.enable_grad(), torch.autocast(device, dtype, enabled=dtype is not None):
            return nn.functional.linear(*self.pending)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.compute, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Handle calls from C++. They run below autograd, so the value is not cached."""

        def value(each: _Placeholder) -> Tensor:
            return each._linear() if each.result is None else each.result

        args, kwargs = tree_map_only(cls, value, (args, kwargs or {}))
        return func(*args, **kwargs)


class _DeferredLinear(torch.autograd.Function):
    """Links a placeholder to the graph, in case it is passed to a custom autograd function."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _Placeholder(_PendingLinear(input, weight, bias))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        input, weight = (each.to(gradient.dtype) for each in ctx.saved_tensors)
        grad_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return gradient @ weight, gradient.T @ input, grad_bias
