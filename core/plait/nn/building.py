"""Modes for constructing modules: without initialising, without memory, or within a size limit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from plait.errors import PlaitError

_FILLING = frozenset(
    ["normal_", "uniform_", "kaiming_uniform_", "add_", "sub_", "mul_", "div_", "clamp_", "erfinv_"]
)


class SkipInit(TorchFunctionMode):
    """Leaves random weights undrawn, and does no arithmetic in place on the meta device.

    Most of these operations would make torch import its compiler there, which takes seconds.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _FILLING:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta or name.endswith(("normal_", "uniform_")):
                return tensor
        return func(*args, **kwargs)


@contextmanager
def on_meta_device() -> Iterator[None]:
    """Build modules for their shapes alone, with no memory for their weights."""
    with torch.device("meta"), SkipInit():
        yield


# Generous, since a true run must never be refused: a tied table is built before it is tied,
# weights may be stored in half the width, and some buffers are not stored at all.
VALUES_A_BYTE = 4
SPARE_VALUES = 1 << 27
LEAST_VALUES = 1 << 14
"""What the smallest tensor counts as, so that a million tiny layers are refused too."""

_SHAPED = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_innermost: ContextVar["_SizeLimit"] = ContextVar("size_limit")


@contextmanager
def size_limit(stored_bytes: int | None, source: object) -> Iterator[None]:
    """Refuse to build a model far larger than its stored weights, before the memory is taken."""
    with _SizeLimit(stored_bytes, source) as limit:
        token = _innermost.set(limit)  # the run that features come from has its own
        try:
            yield
        finally:
            _innermost.reset(token)


class _SizeLimit(TorchFunctionMode):
    def __init__(self, stored_bytes: int | None, source: object) -> None:
        super().__init__()
        self.stored_bytes, self.source, self.spent = stored_bytes, source, 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _SHAPED:
            shape = kwargs.get("size", args if args and isinstance(args[0], int) else args[:1])
            self._spend(math.prod(_numbers(shape)))
        elif func is torch.arange:
            self._spend(max(map(abs, _numbers(args)), default=0))
        return func(*args, **kwargs)

    def _spend(self, values: int) -> None:
        if self.stored_bytes is None or _innermost.get() is not self:
            return
        self.spent += max(values, LEAST_VALUES)
        if self.spent > SPARE_VALUES + VALUES_A_BYTE * self.stored_bytes:
            raise PlaitError(
                f"describes a model far larger than its {self.stored_bytes:,} bytes can hold. "
                "Use the files that were saved together.",
                file=self.source,
            )


def _numbers(nested: Any) -> Iterator[int]:
    if isinstance(nested, tuple | list):
        for each in nested:
            yield from _numbers(each)
    elif isinstance(nested, int):
        yield nested
