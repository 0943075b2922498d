"""What every way of smoothing counts has in common."""

from abc import abstractmethod

from plait.interfaces import Part
from plait_ngram.counting import Counts, Floats


class Smoothing(Part, kind="smoothing"):
    """Gives the terms of p(w | h) = share(h w) + rest(h) · p(w | h less its first word).

    Below the unigrams lies the uniform distribution. rest(h) is whatever the shares leave of 1.
    """

    @abstractmethod
    def split(self, counts: Counts, words: int) -> tuple[Floats, Floats]:
        """Each n-gram's share, and its context's rest, given that `words` can be predicted."""
