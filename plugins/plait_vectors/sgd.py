"""How the trainer sees an objective's kernel.
Hands word2vec's windows to their kernel.
Hands GloVe's counts to their kernel.
Finds the vector of a document that training never saw.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from plait import Model
from plait.interfaces import Batch, RunContext, collate
from plait_vectors.embeddings import FastText
from plait_vectors.glove import Glove
from plait_vectors.word2vec import Cbow, Paragraph, Windowed, Windows

Job = Callable[[float, np.random.Generator], tuple[float, float]]
"""Learns from one batch at a rate, in any thread. Gives its summed loss and its count."""


class Descent(ABC):
    """Updates a model on the CPU in place.

    Attributes:
        words: how many an epoch reads.
        state: what must be saved beside the model, to go on later.
    """

    words: int
    state: dict[str, Tensor]

    @abstractmethod
    def jobs(self, run: RunContext, words: int, seed: int) -> Iterator[tuple[float, Job]]:
        """One epoch, in jobs that each stand for about `words` of the text, and say how many."""

    def rate(self, first: float, progress: float) -> float:
        """The learning rate when this share of the run is done."""
        return first

    def begin(self) -> None:  # noqa: B027
        """Called before each epoch's jobs."""

    def end(self) -> None:  # noqa: B027
        """Called once they have all stopped. The model must then be whole."""


LEAST_SHARE = 1e-4
"""Of the first rate, where its decay stops."""

Floats = NDArray[np.float32]


class WindowTables(NamedTuple):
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
        self.tables = WindowTables(*(each.detach().cpu().numpy() for each in weights))
        self._learning = [each.requires_grad for each in (weights[0], *weights[-2:])]

    def jobs(self, run: RunContext, words: int, seed: int) -> Iterator[tuple[float, Job]]:
        for batch in run.batches(tokens=words, seed=seed, prepared=False):
            yield int(batch["source.mask"].numpy().sum()), partial(self._learn, batch)

    def rate(self, first: float, progress: float) -> float:
        return first * max(1 - progress, LEAST_SHARE)

    def descend(self, tables: WindowTables, windows: Windows, rates: Rates) -> float:
        from plait_vectors.kernels import window_sgd

        dim = self.objective.dim
        ring = (1 << (2 * self.objective.options.window + 1).bit_length(), dim)
        shapes = (ring, ring, dim, dim, windows.targets.shape[1])
        room = Room(*(np.empty(shape, np.float32) for shape in shapes))
        return window_sgd(tables, windows, room, isinstance(self.objective, Cbow), rates)

    def _learn(self, batch: Batch, rate: float, rng: np.random.Generator) -> tuple[float, float]:
        objective = self.objective
        windows = objective.draw(batch, rng)
        loss = self.descend(self.tables, windows, Rates(*(rate * on for on in self._learning)))
        return loss, objective.predictions(objective.sizes(windows))


class GloveTables(NamedTuple):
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
        self.tables = GloveTables(*(each.detach().numpy() for each in tensors))

    def jobs(self, run: RunContext, words: int, seed: int) -> Iterator[tuple[float, Job]]:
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
        from plait_vectors.kernels import glove_sgd

        lower, higher, counts = self.objective.cooccurrences.read(part)
        weights = self.objective.importance(torch.from_numpy(counts)).numpy()
        loss = glove_sgd(self.tables, lower, higher, np.log(counts), weights, rate)
        return loss, words


class Inference:
    """Descends on one new vector, from zero, with every other weight fixed (Le and Mikolov 2014).

    The same text always gets the same vector.
    """

    def __init__(self, run: RunContext, passes: int) -> None:
        self.objective = next(t for t in run.model.terms.values() if isinstance(t, Paragraph))
        self.descent, self.passes = WindowDescent(run.model, self.objective), passes

    def __call__(self, pieces: list[list[int]]) -> NDArray[np.float32]:
        objective, rng = self.objective, np.random.default_rng(0)
        vector = np.zeros(objective.dim, np.float32)
        tables = self.descent.tables._replace(documents=vector[None])
        batch = collate({"source": pieces})
        for done in range(self.passes):
            windows = objective.draw(batch, rng)
            if not isinstance(objective, Cbow):  # then words tell the document nothing
                centres = np.arange(len(windows.words))
                windows = windows._replace(starts=centres, stops=centres + 1)
            rate = self.descent.rate(objective.usual_rate, done / self.passes)
            self.descent.descend(tables, windows, Rates(0.0, rate, 0.0))
        return vector
