"""Negative sampling (Mikolov et al. 2013)."""

import numpy as np
from numpy.typing import NDArray

POWER = 0.75


class NegativeSampling:
    """A word is told from `negatives` others, each drawn with probability ∝ count^¾.

    Draws take constant time by Walker's alias method: every word has an equally likely slot, which
    holds a share of itself and the rest of one other word.
    """

    def __init__(self, counts: NDArray[np.int64], negatives: int) -> None:
        weights = counts**POWER
        shares = (weights * (len(counts) / weights.sum())).tolist()
        others = list(range(len(counts)))
        short = [word for word, share in enumerate(shares) if share < 1]
        spare = [word for word, share in enumerate(shares) if share >= 1]
        while short and spare:
            taker, giver = short.pop(), spare.pop()
            others[taker] = giver
            shares[giver] -= 1 - shares[taker]
            (short if shares[giver] < 1 else spare).append(giver)
        self.negatives = negatives
        self.shares, self.others = np.array(shares, np.float32), np.array(others, np.int32)

    def decisions(
        self, words: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """For each word, output rows [N, K] and signs: +1 for itself, then −1 for the noise."""
        shape = (len(words), 1 + self.negatives)
        slots = rng.integers(len(self.shares), size=shape, dtype=np.int32)
        own = rng.random(shape, np.float32) < self.shares.take(slots)
        other = self.others.take(slots)
        targets = other + own * (slots - other)  # `np.where` is slow on a random condition
        targets[:, 0] = words
        signs = -(targets != targets[:, :1]).view(np.int8)  # noise that is the word itself is 0
        signs[:, 0] = 1
        return targets, signs
