"""Int8 quantisation and dequantisation, each compiled to one pass. Importing numba is slow."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

ZERO_POINT = 128
"""The byte that represents 0."""
_MAGNITUDE_BITS = np.int32(2**31 - 1)

Floats = NDArray[np.float32]
Integers = NDArray[np.int32]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    try:
        return cast(_Function, numba.njit(function, error_model="numpy", cache=True))
    except RuntimeError:  # there is no writable cache directory
        return cast(_Function, numba.njit(function, error_model="numpy"))


@_compiled
def quantize_rows(x: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Return bytes [M, K] and scales [M, 1] such that x ≈ (bytes - ZERO_POINT) · scales."""
    quantized, scales = np.empty(x.shape, np.uint8), np.empty((len(x), 1), np.float32)
    bits, largest = x.view(np.int32), scales.view(np.int32)
    for row in range(len(x)):
        # Magnitudes sort like their bits, with NaN last, and an integer maximum is vectorised.
        maximum = np.int32(0)
        for column in range(x.shape[1]):
            maximum = max(maximum, np.int32(bits[row, column] & _MAGNITUDE_BITS))
        largest[row, 0] = maximum
        scales[row, 0] = scales[row, 0] / 127 + 1e-30
        factor = np.float32(1) / scales[row, 0]
        for column in range(x.shape[1]):
            quantized[row, column] = np.int32(
                x[row, column] * factor + np.float32(ZERO_POINT + 0.5)
            )
    return quantized, scales


@_compiled
def dequantize(
    sums: Integers, offsets: Integers, rows: Floats, columns: Floats, bias: Floats
) -> Floats:
    """Return (sums [M, N] - offsets [N]) · columns [N] · rows [M, 1] + bias [N]."""
    if bias.shape != columns.shape:
        raise ValueError("A layer's bias must have one entry for each of its outputs.")
    result = np.empty(sums.shape, np.float32)
    for row in range(len(sums)):
        scale = rows[row, 0]
        for column in range(len(columns)):
            exact = np.float32(np.int32(sums[row, column] - offsets[column]))
            result[row, column] = exact * columns[column] * scale + bias[column]
    return result
