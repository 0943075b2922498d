"""How kernels are compiled. Importing this imports numba, which takes a second."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets loops use vector instructions. NaN still means NaN.
SETTINGS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp", "afn"},
    "error_model": "numpy",
    "_nrt": False,  # no array is made, and threads would fight over the counts of references
}
CACHE_LINE = 16
"""In float32 numbers."""


def kernel(function: Function) -> Function:
    """Compiled on first use, and kept on disk if any folder can be written."""
    try:
        return cast("Function", numba.njit(cache=True, **SETTINGS)(function))
    except RuntimeError:
        return cast("Function", numba.njit(**SETTINGS)(function))


def helper(function: Function) -> Function:
    """Compiled into the kernels that call it."""
    settings = SETTINGS | {
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return cast("Function", numba.njit(**settings)(function))


@helper
def prefetch(row: Any) -> None:
    """Start to fetch a row that is needed soon. Waiting for memory is most of a kernel's time."""
    for place in range(0, len(row) + CACHE_LINE - 1, CACHE_LINE):
        _fetch(row, place)


@intrinsic  # type: ignore[untyped-decorator]
def _fetch(_: Any, row: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(row)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], shape)
        to_write, keep_close, is_data = map(cgutils.int32_t, (1, 3, 1))
        builder.call(function, [address, to_write, keep_close, is_data])

    return numba.void(row, place), emit
