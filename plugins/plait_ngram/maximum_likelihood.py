"""No smoothing."""

import numpy as np

from plait_ngram.counting import Counts, Floats
from plait_ngram.smoothing import Smoothing


class MaximumLikelihood(Smoothing, name="maximum_likelihood"):
    """Relative frequencies, under which an unseen n-gram is impossible (Shannon 1948).

    p(w | h) = c(h w) / c(h). An unseen context is shortened until it is one that was seen.
    """

    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        shares = counts.occurrences / counts.by_context(counts.occurrences)
        return shares, np.zeros_like(shares)
