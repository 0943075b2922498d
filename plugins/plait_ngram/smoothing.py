"""Counts the n-grams of every order by sorting arrays.
What every way of smoothing counts has in common.
No smoothing.
Additive smoothing.
Interpolated modified Kneser-Ney smoothing.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from plait import notice
from plait.interfaces import Part, option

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


class Smoothing(Part, kind="smoothing"):
    """Gives the terms of p(w | h) = share(h w) + rest(h) · p(w | h less its first word).

    Below the unigrams lies the uniform distribution. rest(h) is whatever the shares leave of 1.
    """

    @abstractmethod
    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        """Each n-gram's share, and its context's rest, given that `words` can be predicted."""


class MaximumLikelihood(Smoothing, name="maximum_likelihood"):
    """Relative frequencies, under which an unseen n-gram is impossible (Shannon 1948).

    p(w | h) = c(h w) / c(h). An unseen context is shortened until it is one that was seen.
    """

    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        shares = counts.occurrences / counts.by_context(counts.occurrences)
        return shares, np.zeros_like(shares)


class AddK(Smoothing, name="add_k"):
    """Adds k to every count (Lidstone 1920); k = 1 is Laplace's rule.

    p(w | h) = (c(h w) + k) / (c(h) + k V), for V words.
    """

    class Options(Smoothing.Options):
        k: float = option(1.0, "What is added to each count.", gt=0)

    options: Options

    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        # Orders that are backed off to count nothing, so they pass the uniform distribution up.
        seen, added = counts.longest, self.options.k * words
        totals = counts.by_context(seen) + added
        return seen / totals, added / totals


FALLBACK = (0.5, 1.0, 1.5)
"""The discounts of KenLM's --discount_fallback."""


class KneserNey(Smoothing, name="kneser_ney"):
    """Interpolated modified Kneser-Ney (Chen and Goodman 1998), as KenLM estimates it.

    share(h w) = (a(h w) - D(a(h w))) / Σ_v a(h v). The adjusted count a is the number of different
    words before the n-gram, or its plain count where none can be seen. Each order has its own
    D(k) = k - (k + 1) Y n(k + 1) / n(k) for k = 1, 2 and 3 or more, where n(k) n-grams have a = k
    and Y = n(1) / (n(1) + 2 n(2)).
    """

    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        adjusted = counts.predecessors + counts.longest
        discounts = np.array([0, *_discounts(adjusted, counts.order)])[adjusted.clip(max=3)]
        totals = counts.by_context(adjusted)
        return (adjusted - discounts) / totals, counts.by_context(discounts) / totals


def _discounts(adjusted: Integers, order: int) -> tuple[float, ...]:
    n = np.bincount(adjusted.clip(max=5), minlength=5).tolist()
    if all(n[1:5]):
        y = n[1] / (n[1] + 2 * n[2])
        discounts = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
        if min(discounts) > 0:
            return discounts
    notice(
        f"The {order}-grams are too few or too regular for Kneser-Ney's estimates, so they get "
        f"the fallback discounts {FALLBACK}."
    )
    return FALLBACK
