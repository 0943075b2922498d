"""Groups examples of like length into batches of about the same number of tokens."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

PADDED_MOST = 4
"""A padded side holds at most this many times a batch's tokens, however long a source is."""


def plan_batches(
    sizes: ArrayLike, widths: ArrayLike, tokens: int, seed: Sequence[int] | None
) -> list[NDArray[np.intp]]:
    """The indices of each batch of one epoch, which holds every example once.

    `sizes` are the tokens that each example counts for, and `widths` the length of its longest
    side. A batch's sizes sum to at most `tokens`, unless it is a single example. `seed` shuffles
    examples of equal lengths and then the batches, so it never changes their number or shapes.
    Without one, batches run from short to long.
    """
    size = np.asarray(sizes, dtype=np.int64)
    width = np.asarray(widths, dtype=np.int64)
    generator = None if seed is None else np.random.default_rng(seed)
    order = generator.permutation(len(size)) if generator else np.arange(len(size))
    rank = size * (width.max(initial=0) + 1) + width
    order = order[np.argsort(rank[order], kind="stable")]
    batches = [order[cut] for cut in _cuts(size[order], np.maximum(width[order], 1), tokens)]
    if generator:
        generator.shuffle(batches)
    return batches


def _cuts(size: NDArray[np.int64], width: NDArray[np.int64], tokens: int) -> Iterator[slice]:
    totals = np.cumsum(size)
    most = PADDED_MOST * tokens
    start = 0
    while start < len(size):
        stop = int(totals.searchsorted(totals[start] - size[start] + tokens, side="right"))
        widest = np.maximum.accumulate(width[start : min(stop, start + most)])
        rows = max(1, int(np.count_nonzero(widest * np.arange(1, len(widest) + 1) <= most)))
        yield slice(start, start + rows)
        start += rows
