"""The checks on precision and devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from plait.interfaces import Batch, Decoder
from plait.nn import has_bf16
from plait.testing.batches import vectors
from plait.testing.checks import Results, checks, require, require_finite, require_same
from plait.testing.general import backward, gradients_of
from plait.testing.rigs import Rig, StackRig


@checks(
    "bf16",
    "an operation that autocast leaves alone (an indexed write, `scatter`, `lerp`) meets float32 "
    "and bfloat16, or a sum needs more than 8 bits. Cast with `.to(x.dtype)`, or use `.float()`.",
)
def bf16(rig: Rig) -> None:
    module, batch = rig.build(), rig.sample()
    with torch.no_grad():
        expected = rig.read(module, batch)
    # Under autocast, what a neighbour hands over may be of either type.
    for given in (batch, batch | {name: batch[name].bfloat16() for name in vectors(batch)}):
        with _autocast():
            found = _infer(rig, module, given)
        require_same(expected, found, "in mixed precision", tolerance=0.25)
    with _autocast():
        results, inputs = backward(rig, module, batch)
    require_finite(results | gradients_of(rig.part_in(module), inputs), "in mixed precision")


@checks(
    "device",
    "`torch.zeros`, `torch.arange` or the like is called without `device=x.device`, or a tensor "
    "is a plain attribute, which `.to(device)` leaves behind. Use `register_buffer` for it.",
)
def device(rig: Rig) -> None:
    module, batch = rig.build(), rig.sample()
    for prefix, each in rig.part_in(module).named_modules():
        for name, value in vars(each).items():
            stays = isinstance(value, Tensor) and value.dim() > 0
            label = f"{prefix}.{name}".lstrip(".")
            require(not stays, f"`{label}` would stay on the CPU when the part moves to a GPU")
    # With the part on the CPU, `meta` stands for any device that the part is not on.
    with torch.device("meta"), _NoStrays():
        backward(rig, module, batch)
        expected = _infer(rig, module, batch)
    if torch.cuda.is_available():
        module, batch = module.cuda(), {name: each.cuda() for name, each in batch.items()}
        require_same(expected, _infer(rig, module, batch), "on the GPU", tolerance=0.02)
        backward(rig, module, batch)


@torch.no_grad()
def _infer(rig: Rig, module: nn.Module, batch: Batch) -> Results:
    """A whole pass. A decoder also takes single steps, which often have code of their own."""
    module.eval()
    if isinstance(rig, StackRig) and isinstance(module, Decoder):
        state = rig.start(module, batch)
        for step in (slice(0, 3), slice(3, 4), slice(4, 5)):
            module(batch["input"][:, step], batch["input.mask"][:, step], state)
    return rig.read(module, batch)


@contextmanager
def _autocast() -> Iterator[None]:
    """oneDNN's recurrent kernels refuse bfloat16 on a CPU that lacks it: no part's fault."""
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(enabled and has_bf16(torch.device("cpu")))
    try:
        with torch.autocast("cpu", torch.bfloat16):
            yield
    finally:
        torch._C._set_mkldnn_enabled(enabled)


class _NoStrays(TorchFunctionMode):
    """Stops at the line that makes a stray tensor: many operations would take one in silence."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (isinstance(result, Tensor) and result.is_meta):
            return result
        require(result.dim() == 0, f"`{func.__name__}` made a tensor on the default device")
        # A scalar on the CPU mixes with tensors on any device.
        return func(*args, **(kwargs or {}) | {"device": "cpu"})
