"""Counts the n-grams of every order by sorting arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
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

    @property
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

    places = text.copy()  # for each position in the text, the place of the n-gram that ends there
    ends, contexts = np.arange(len(text)), text
    goes_on = np.roll(text, -1) != start
    for n in range(2, order + 1):
        kept = goes_on[ends]
        ends = ends[kept] + 1
        keys = contexts[kept] * radix + text[ends]
        by_key = keys.argsort()
        keys, ends = keys[by_key], ends[by_key]
        new = np.diff(keys, prepend=-1) != 0
        firsts = np.flatnonzero(new)

        suffixes = places[ends[firsts]]
        yield replace(lower, predecessors=np.bincount(suffixes, minlength=len(lower.words)))

        prefixes, words = np.divmod(keys[firsts], radix)
        occurrences = np.diff(firsts, append=len(keys))
        lower = Counts(n, words, prefixes, suffixes, occurrences, np.zeros(len(words), np.int64))
        places[ends] = contexts = new.cumsum() - 1
    yield lower
