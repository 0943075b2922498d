"""Hierarchical softmax (Morin and Bengio 2005) over a Huffman tree (Mikolov et al. 2013).
Negative sampling (Mikolov et al. 2013).
What word2vec's objectives share: predicting each word from the window round it.
Skip-gram (Mikolov et al. 2013).
The continuous bag of words (Mikolov et al. 2013).
What the two paragraph vectors (Le and Mikolov 2014) share.
The distributed memory model of paragraph vectors (Le and Mikolov 2014).
The distributed bag of words model of paragraph vectors (Le and Mikolov 2014).
"""

import heapq
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Loss, Outputs, option
from plait_vectors.objective import Static, Text, near_zero


class HierarchicalSoftmax:
    """A word is the turns that lead to it from the root. Common words have short paths."""

    def __init__(self, counts: NDArray[np.int64]) -> None:
        size = len(counts)  # words are the nodes below this number, and forks those from it up
        parents, turns = np.full(2 * size, -1), np.zeros(2 * size, np.int8)
        trees = [(count, word) for word, count in enumerate(counts.tolist()) if count]
        heapq.heapify(trees)
        for fork in range(size, size + len(trees) - 1):
            (first, left), (second, right) = heapq.heappop(trees), heapq.heappop(trees)
            parents[left] = parents[right] = fork
            turns[left], turns[right] = 1, -1
            heapq.heappush(trees, (first + second, fork))

        nodes, forks = np.arange(size), []
        signs: list[NDArray[np.int8]] = []
        while not signs or turns[nodes].any():
            signs.append(turns[nodes])
            nodes = parents[nodes]  # past the root is -1, a spare node that leads to itself
            forks.append(np.maximum(nodes - size, 0).astype(np.int32))
        self.forks, self.signs = np.stack(forks, 1), np.stack(signs, 1)

    def decisions(
        self, words: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """For each word, the forks above it [N, K] and its turns there: ±1, and 0 past the root."""
        return self.forks[words], self.signs[words]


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


class Windows(NamedTuple):
    """All that is random in a batch, for the N words that subsampling kept. Arrays or tensors."""

    words: Any
    places: Any
    """Where each stands in the flattened batch."""
    documents: Any
    """The number of each one's document, or 0."""
    starts: Any
    stops: Any
    """The window of word n is the words from starts[n] up to stops[n], less itself."""
    targets: Any
    signs: Any
    """[N, K]. To predict word n is to give these rows of `outputs` these signs. 0 skips a row."""


class Windowed(Static):
    """−log p(word | h) = −Σₖ log σ(signₖ · h · outputs[targetₖ]). A subclass says what h is."""

    class Options(Static.Options):
        window: int = option(5, "Each word's reach to either side is drawn up to this.", ge=1)
        output: Literal["negative_sampling", "hierarchical_softmax"] = option(
            "negative_sampling", "What stands in for a softmax over all words."
        )
        negatives: int = option(5, "Noise words, which a whole window shares.", ge=1, le=1000)

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        usual = type(options).model_fields["negatives"].default
        if options.output == "hierarchical_softmax" and options.negatives != usual:
            raise options.refuse("negatives", "hierarchical softmax draws none. Remove it.")
        self.outputs = nn.Parameter(torch.zeros(self.size, self.dim))

    @abstractmethod
    def inputs(self, context: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """From each word's context [N, C, D] to the vectors h that predict it, both with masks."""

    @abstractmethod
    def predictions(self, sizes: Any) -> int:
        """How many real vectors `inputs` makes of contexts of these sizes."""

    def survey(self, batches: Iterable[Batch]) -> None:
        super().survey(batches)
        vars(self).pop("_output", None)

    def draw(self, batch: Batch, rng: np.random.Generator) -> Windows:
        text = Text.of(batch)
        draws = rng.random(len(text.words), np.float32)
        words, places, rows = text.only(draws < self.chances.take(text.words))
        borders = rows.searchsorted(np.arange(len(batch["source"]) + 1))
        window, centres = self.options.window, np.arange(len(words))
        reach = rng.integers(min(window, 1), window + 1, len(words))
        starts = np.maximum(centres - reach, borders.take(rows))
        stops = np.minimum(centres + reach + 1, borders.take(rows + 1))
        documents = batch["document"].numpy().take(rows) if "document" in batch else 0 * rows
        return Windows(words, places, documents, starts, stops, *self._output.decisions(words, rng))

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        drawn = self.draw(batch, rng)._asdict()
        return batch | {f"{self.name}.{key}": torch.from_numpy(x) for key, x in drawn.items()}

    def count(self, batch: Batch) -> int:
        return self.predictions(self.sizes(self._windows(batch)))

    def sizes(self, windows: Windows) -> Any:
        """How many real vectors `context` gives each word."""
        return windows.stops - windows.starts - 1

    def context(self, outputs: Outputs, windows: Windows) -> tuple[Tensor, Tensor]:
        """The vectors in each word's window [N, C, D], and which of them are real [N, C]."""
        window, device = self.options.window, windows.words.device
        centres = torch.arange(len(windows.words), device=device).unsqueeze(1)
        around = centres + torch.arange(-window, window + 1, device=device)
        real = (windows.starts[:, None] <= around) & (around < windows.stops[:, None])
        places = windows.places[around * real]
        return nn.functional.embedding(places, self.embedded(outputs)), real & (around != centres)

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        windows = self._windows(batch)
        inputs, real = self.inputs(*self.context(outputs, windows))
        scores = inputs @ nn.functional.embedding(windows.targets, self.outputs).mT
        signs = windows.signs.unsqueeze(1) * real.unsqueeze(2)
        return Loss(-(nn.functional.logsigmoid(signs * scores.float()) * signs.abs()).sum())

    def _windows(self, batch: Batch) -> Windows:
        return Windows(*(batch[f"{self.name}.{key}"] for key in Windows._fields))

    @cached_property
    def _output(self) -> NegativeSampling | HierarchicalSoftmax:
        counts = self.counts.cpu().numpy()
        if self.options.output == "hierarchical_softmax":
            return HierarchicalSoftmax(counts)
        return NegativeSampling(counts, self.options.negatives)


class SkipGram(Windowed, name="skipgram"):
    """word2vec's skip-gram: each word of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ Σ over c in the window of t: log p(wₜ | E[w_c])

    A window's words share their noise words, as in Ji et al. (2016).
    """

    usual_rate = 0.025

    def inputs(self, context: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        return context, real

    def predictions(self, sizes: Any) -> int:
        return int(sizes.sum())


class Cbow(Windowed, name="cbow"):
    """word2vec's CBOW: the mean of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ log p(wₜ | mean over c in the window of t: E[w_c])
    """

    usual_rate = 0.05

    def inputs(self, context: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        sizes = real.sum(1, keepdim=True)
        return (real / sizes.clamp(min=1)).to(context).unsqueeze(1) @ context, sizes > 0

    def predictions(self, sizes: Any) -> int:
        return int((sizes > 0).sum())


def document_table(documents: int, dim: int) -> nn.Embedding:
    """A vector for each document from 1. Row 0, for a document not trained on, stays zero."""
    table = nn.Embedding(1 + documents, dim, padding_idx=0)
    near_zero(table.weight).detach()[0] = 0
    return table


class Paragraph(Windowed):
    """A document's vector joins every window of its words, as one more word would."""

    of_documents = True

    def context(self, outputs: Outputs, windows: Windows) -> tuple[Tensor, Tensor]:
        words, real = super().context(outputs, windows)
        documents = outputs.heads["documents"](windows.documents).unsqueeze(1)
        return torch.cat([words, documents], 1), nn.functional.pad(real, (0, 1), value=True)

    def sizes(self, windows: Windows) -> Any:
        return super().sizes(windows) + 1

    @classmethod
    def trial_heads(cls, model: Model) -> dict[str, nn.Module]:
        return {"documents": document_table(1, model.embedding_of("source").output_dim)}

    @classmethod
    def trial_labels(cls, batch: Batch) -> Batch:
        return {"document": torch.ones_like(batch["source"][:, :1])} if "source" in batch else {}


class PvDm(Paragraph, Cbow, name="pv_dm"):
    """doc2vec's PV-DM: a document and a window together predict its centre (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | mean of D[document] and each E[w_c] in the window of t)
    """


class PvDbow(Paragraph, SkipGram, name="pv_dbow"):
    """doc2vec's PV-DBOW: a document predicts each of its words (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | D[document]) + skip-gram's loss

    The second term puts words in the documents' space (Dai et al. 2015).
    """

    class Options(Paragraph.Options):
        window: int = option(5, "Skip-gram's reach. With 0, words get no vectors.", ge=0)

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if not options.window:  # random vectors could be taken for learned ones
            for weights in model.embedding_of("source").parameters():
                nn.init.zeros_(weights)
