"""Additive smoothing."""

from plait.interfaces import option
from plait_ngram.counting import Counts, Floats
from plait_ngram.smoothing import Smoothing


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
