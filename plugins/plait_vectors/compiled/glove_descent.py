"""Hands GloVe's counts to their kernel."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from plait import Model, Run
from plait_vectors.compiled.descent import Descent, Job
from plait_vectors.objectives.glove import Glove


class Tables(NamedTuple):
    words: NDArray[np.float32]
    contexts: NDArray[np.float32]
    biases: NDArray[np.float32]
    squares: NDArray[np.float32]
    """[V, 4]. AdaGrad's sums for a word's vector, its context vector and its two biases."""


class GloveDescent(Descent):
    """Visits each distinct pair once an epoch, where the objective visits each of its meetings."""

    def __init__(self, model: Model, objective: Glove) -> None:
        self.objective, self.words = objective, int(objective.counts.sum())
        table = model.embedding_of("source").table
        assert table is not None
        self.state = {"squares": torch.ones(len(table), 4)}
        tensors = (table, objective.contexts, objective.biases, self.state["squares"])
        self.tables = Tables(*(each.detach().numpy() for each in tensors))

    def jobs(self, run: Run, words: int, seed: int) -> Iterator[tuple[float, Job]]:
        pairs = len(self.objective.cooccurrences)
        size = max(1, words * pairs // self.words)
        for start in np.random.default_rng(seed).permutation(range(0, pairs, size)).tolist():
            share = min(size, pairs - start) / pairs * self.words
            yield share, partial(self._learn, slice(start, start + size), share)

    def begin(self) -> None:
        self.tables.words[:] -= self.tables.contexts  # the embedding is w + c, and AdaGrad needs w

    def end(self) -> None:
        self.tables.words[:] += self.tables.contexts

    def _learn(
        self, part: slice, words: float, rate: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        from plait_vectors.compiled.glove_kernel import descend

        lower, higher, counts = self.objective.cooccurrences.read(part)
        weights = self.objective.importance(torch.from_numpy(counts)).numpy()
        loss = descend(self.tables, lower, higher, np.log(counts), weights, rate)
        return loss, words
