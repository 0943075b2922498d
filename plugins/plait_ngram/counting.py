"""Counts the n-grams of every order by sorting arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Counts:
    """The distinct n-grams of one order, sorted. Each array has one entry an n-gram.

    Attributes:
        order: the n.
        words: its last word.
        contexts, suffixes: its place in the order below, less its last word and less its first.
        occurrences: how often it occurs. Every word is a unigram, even one that never does.
        predecessors: how many different words come before it. That is 0 in the highest order and
            at the start of a sentence, where the n-gram is as long as the model can use.
    """

    order: int
    words: Integers
    contexts: Integers
    suffixes: Integers
    occurrences: Integers
    predecessors: Integers

    @cached_property
    def longest(self) -> Integers:
        """`occurrences`, but 0 for the n-grams that a model only reaches by backing off."""
        return np.where(self.predecessors, 0, self.occurrences)

    def by_context(self, values: Integers | Floats) -> Floats:
        """For each n-gram, the sum of `values` over those that share its context."""
        return np.bincount(self.contexts, values)[self.contexts].astype(np.float64, copy=False)


def join(lines: Iterable[Sequence[int]], start: int, end: int) -> Integers:
    """One array of the lines, each between `start` and `end`."""
    framed = ((start, *line, end) for line in lines)
    return np.fromiter(chain.from_iterable(framed), np.int64)


def count(text: Integers, start: int, order: int) -> Iterator[Counts]:
    """Each order's n-grams in what `join` gave, from the unigrams up. `start` is the highest id.

    An n-gram is known by one number: its context's place in the order below, and its last word.
    So each order costs one sort of integers, however high it is.
    """
    radix = start + 1
    occurrences = np.bincount(text, minlength=radix)
    occurrences[start] = 0  # it is given, never predicted
    none = np.zeros(radix, np.int64)
    lower = Counts(1, np.arange(radix), none, none, occurrences, none)

    # Narrow types, since these two are read at random.
    text = text.astype(np.min_scalar_type(radix))
    places = text.astype(np.min_scalar_type(radix + len(text)))  # of the n-gram that ends there
    # Every occurrence of an n-gram in the order below: where it ends, and its place.
    ends, below = np.arange(len(text)), text.astype(np.int64)
    for n in range(2, order + 1):
        ends += 1
        following = text.take(ends, mode="wrap")
        kept = np.flatnonzero(following != start)
        keys = below[kept] * radix + following[kept]
        by_key = keys.argsort(kind="stable" if n > 2 else None)  # quick on what is nearly sorted
        keys, ends = keys[by_key], ends[kept[by_key]]
        new = np.ones(len(keys), bool)
        new[1:] = keys[1:] != keys[:-1]
        firsts = np.flatnonzero(new)

        suffixes = places[ends[firsts]].astype(np.int64)
        yield replace(lower, predecessors=np.bincount(suffixes, minlength=len(lower.words)))

        contexts, words = np.divmod(keys[firsts], radix)
        occurrences = np.diff(firsts, append=len(keys))
        lower = Counts(n, words, contexts, suffixes, occurrences, np.zeros(len(words), np.int64))
        new[:1] = False
        places[ends] = below = new.cumsum()
    yield lower
