"""Hands word2vec's windows to their kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from plait import Model, Run
from plait.interfaces import Batch
from plait_vectors.compiled.descent import Descent, Job
from plait_vectors.embeddings.fasttext import FastText
from plait_vectors.objectives.cbow import Cbow
from plait_vectors.objectives.paragraph import Paragraph
from plait_vectors.objectives.windowed import Windowed, Windows

LEAST_SHARE = 1e-4
"""Of the first rate, where its decay stops."""

Floats = NDArray[np.float32]


class Tables(NamedTuple):
    """The weights. Those that a model lacks have no rows."""

    words: Floats
    ngrams: Floats
    offsets: NDArray[np.int64]
    members: NDArray[np.int64]
    documents: Floats
    outputs: Floats


class Room(NamedTuple):
    """A thread's own memory."""

    ring: Floats
    """The vectors round the centre. A power of two of them, so that wrapping needs no division."""
    entered: Floats
    """The same, as they were when they were read."""
    mean: Floats
    step: Floats
    errors: Floats


class Rates(NamedTuple):
    """0 for weights that are not to change."""

    words: float
    documents: float
    outputs: float


class WindowDescent(Descent):
    """Hogwild (Niu et al. 2011): threads update the same weights with no locks."""

    def __init__(self, model: Model, objective: Windowed) -> None:
        embedding, self.objective = model.embedding_of("source"), objective
        self.words, self.state = int(objective.counts.sum()), {}
        assert embedding.table is not None
        absent = embedding.table[:0]
        spelling = [absent, objective.counts.new_zeros(objective.size + 1), objective.counts[:0]]
        if isinstance(embedding, FastText):
            spelling = [embedding.ngrams, embedding.offsets, embedding.members]
        documents: Any = absent
        if isinstance(objective, Paragraph):
            documents = model.heads["documents"].weight
        weights: list[Tensor] = [embedding.table, *spelling, documents, objective.outputs]
        self.tables = Tables(*(each.detach().cpu().numpy() for each in weights))
        self._learning = [each.requires_grad for each in (weights[0], *weights[-2:])]

    def jobs(self, run: Run, words: int, seed: int) -> Iterator[tuple[float, Job]]:
        for batch in run.batches(tokens=words, seed=seed, prepared=False):
            yield int(batch["source.mask"].numpy().sum()), partial(self._learn, batch)

    def rate(self, first: float, progress: float) -> float:
        return first * max(1 - progress, LEAST_SHARE)

    def descend(self, tables: Tables, windows: Windows, rates: Rates) -> float:
        from plait_vectors.compiled.window_kernel import descend

        dim = self.objective.dim
        ring = (1 << (2 * self.objective.options.window + 1).bit_length(), dim)
        shapes = (ring, ring, dim, dim, windows.targets.shape[1])
        room = Room(*(np.empty(shape, np.float32) for shape in shapes))
        return descend(tables, windows, room, isinstance(self.objective, Cbow), rates)

    def _learn(self, batch: Batch, rate: float, rng: np.random.Generator) -> tuple[float, float]:
        objective = self.objective
        windows = objective.draw(batch, rng)
        loss = self.descend(self.tables, windows, Rates(*(rate * on for on in self._learning)))
        return loss, objective.predictions(objective.sizes(windows))
