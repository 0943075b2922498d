"""One pass of AdaGrad (Duchi et al. 2011) over pairs of words, as GloVe's own tool makes it."""

import math
from typing import Any

import numpy as np

from plait_vectors.compiled.jit import helper, kernel, prefetch

AHEAD = 2
"""Rows are fetched this many pairs before they are needed."""


@kernel
def descend(
    tables: Any, squares: Any, lower: Any, higher: Any, logs: Any, weights: Any, rate: float
) -> float:
    """Update `tables` for both orders of each pair, and return the loss that each term met.

    `squares` has the same layout, and sums the squares of each number's steps.
    """
    loss = 0.0
    for n in range(len(lower)):
        if n + AHEAD < len(lower):
            for word in (lower[n + AHEAD], higher[n + AHEAD]):
                for table in (tables.words, tables.contexts, squares.words, squares.contexts):
                    prefetch(table[word])
        i, j = lower[n], higher[n]
        for _ in range(1 + (i != j)):
            w, c = tables.words[i], tables.contexts[j]
            error = tables.biases[i, 0] + tables.biases[j, 1] - logs[n]
            for d in range(len(w)):
                error += w[d] * c[d]
            loss += weights[n] * error * error
            pull = np.float32(rate * weights[n] * error)
            w_squares, c_squares = squares.words[i], squares.contexts[j]
            for d in range(len(w)):
                w_step, c_step = pull * c[d], pull * w[d]
                _take(w, w_squares, d, w_step)
                _take(c, c_squares, d, c_step)
            _take(tables.biases[i], squares.biases[i], 0, pull)
            _take(tables.biases[j], squares.biases[j], 1, pull)
            i, j = j, i
    return loss


@helper
def _take(values: Any, squares: Any, place: int, step: float) -> None:
    values[place] -= step / math.sqrt(squares[place])
    squares[place] += step * step
