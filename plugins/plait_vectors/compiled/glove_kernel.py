"""One pass of AdaGrad (Duchi et al. 2011) over pairs of words."""

import math
from typing import Any

import numpy as np

from plait_vectors.compiled.jit import helper, kernel, prefetch

AHEAD = 3
"""Rows are fetched this many pairs before they are needed."""


@kernel
def descend(tables: Any, lower: Any, higher: Any, logs: Any, weights: Any, rate: float) -> float:
    """Update `tables` for both orders of each pair, and return the loss that each term met.

    GloVe's own tool keeps a sum of squared steps for every number. Here a vector's numbers share
    one, their mean, which halves the memory that is read.
    """
    biases, squares, loss = tables.biases, tables.squares, 0.0
    for n in range(len(lower)):
        if n + AHEAD < len(lower):
            for word in (lower[n + AHEAD], higher[n + AHEAD]):
                prefetch(tables.words[word])
                prefetch(tables.contexts[word])
        i, j = lower[n], higher[n]
        for _ in range(1 + (i != j)):
            w, c = tables.words[i], tables.contexts[j]
            error = biases[i, 0] + biases[j, 1] - logs[n]
            w_square = c_square = np.float32(0)
            for d in range(len(w)):
                error += w[d] * c[d]
                w_square += w[d] * w[d]
                c_square += c[d] * c[d]
            loss += weights[n] * error * error
            pull = np.float32(rate * weights[n] * error)
            w_pull = _damped(pull, c_square / len(c), squares[i], 0)
            c_pull = _damped(pull, w_square / len(w), squares[j], 1)
            for d in range(len(w)):
                w[d], c[d] = w[d] - w_pull * c[d], c[d] - c_pull * w[d]
            biases[i, 0] -= _damped(pull, 1.0, squares[i], 2)
            biases[j, 1] -= _damped(pull, 1.0, squares[j], 3)
            i, j = j, i
    return loss


@helper
def _damped(pull: Any, mean_square: Any, squares: Any, place: int) -> Any:
    """AdaGrad's share of a step that is `pull` times numbers with this mean square."""
    damped = np.float32(pull / math.sqrt(squares[place]))
    squares[place] += pull * pull * mean_square
    return damped
