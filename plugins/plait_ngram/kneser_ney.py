"""Interpolated modified Kneser-Ney smoothing."""

import numpy as np

from plait import notice
from plait_ngram.counting import Counts, Floats, Integers
from plait_ngram.smoothing import Smoothing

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
