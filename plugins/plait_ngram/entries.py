"""The n-gram lines of an ARPA file, parsed and written many at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LN_10 = math.log(10)
LOG_ZERO = -99
"""How the format writes the logarithm of 0."""
LINES_AT_ONCE = 1 << 17


class Entries(NamedTuple):
    """N-grams of one order: words [n-grams, order] by number, and natural logarithms."""

    words: NDArray[np.integer[Any]]
    log_probabilities: NDArray[np.float32]
    log_backoffs: NDArray[np.float32]


def parse(lines: Sequence[str], order: int, known: dict[str, int]) -> Entries:
    """Unigrams add their words to `known`. A bad line raises ValueError, or KeyError for a word."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # Other white space, such as a no-break space, may be part of a word.
    split = pc.ascii_split_whitespace(pa.array(lines, pa.large_string()))
    fields, bounds = split.values, split.offsets.to_numpy()
    firsts, numbers = bounds[:-1], np.diff(bounds) - order
    if not np.isin(numbers, (1, 2)).all():
        raise ValueError

    def logs(places: NDArray[np.int32]) -> Any:
        return fields.take(places).cast(pa.float64()).to_numpy() * LN_10

    probabilities, backoffs = logs(firsts), np.zeros(len(lines))
    backoffs[numbers == 2] = logs(firsts[numbers == 2] + order + 1)
    if not ((probabilities <= 0) & (backoffs < np.inf)).all():  # which NaN fails too
        raise ValueError

    words = fields.take((firsts[:, None] + np.arange(1, order + 1)).ravel()).dictionary_encode()
    distinct = words.dictionary.to_pylist()
    for word in distinct if order == 1 else ():
        known.setdefault(word, len(known))
    ids = np.array([known[word] for word in distinct], np.int32)[words.indices.to_numpy()]
    return Entries(ids.reshape(-1, order), *np.array([probabilities, backoffs], np.float32))


def spell(entries: Entries, spellings: Any, *, backoffs: bool) -> str:
    """The lines of some entries. `spellings` is an Arrow array of the words, by number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def decimal(logs: NDArray[np.float32]) -> Any:
        exact = np.nan_to_num(logs.astype(np.float64) / LN_10, neginf=LOG_ZERO)
        return pa.array(exact.astype(np.float32)).cast(pa.string())

    grams = pc.binary_join_element_wise(*map(spellings.take, entries.words.T), " ")
    columns = [decimal(entries.log_probabilities), grams]
    columns += [decimal(entries.log_backoffs)] if backoffs else []
    return "\n".join([*pc.binary_join_element_wise(*columns, "\t").to_pylist(), ""])
