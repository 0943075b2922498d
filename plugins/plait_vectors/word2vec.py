"""word2vec's and doc2vec's objectives, with negative sampling and hierarchical softmax."""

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
from plait_vectors.objective import FlatText, VectorObjective, init_near_zero


class HierarchicalSoftmax:
    """Hierarchical softmax (Morin and Bengio 2005) over a Huffman tree (Mikolov et al. 2013)."""

    def __init__(self, counts: NDArray[np.int64]) -> None:
        size = len(counts)  # nodes below this number are words, and the rest are inner nodes
        parents, codes = np.full(2 * size, -1), np.zeros(2 * size, np.int8)
        trees = [(count, word) for word, count in enumerate(counts.tolist()) if count]
        heapq.heapify(trees)
        for node in range(size, size + len(trees) - 1):
            (first, left), (second, right) = heapq.heappop(trees), heapq.heappop(trees)
            parents[left] = parents[right] = node
            codes[left], codes[right] = 1, -1
            heapq.heappush(trees, (first + second, node))

        nodes, inner_nodes = np.arange(size), []
        signs: list[NDArray[np.int8]] = []
        while not signs or codes[nodes].any():
            signs.append(codes[nodes])
            nodes = parents[nodes]  # past the root is -1, a spare node that leads to itself
            inner_nodes.append(np.maximum(nodes - size, 0).astype(np.int32))
        self.inner_nodes, self.signs = np.stack(inner_nodes, 1), np.stack(signs, 1)

    def decisions(
        self, words: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """Return each word's inner nodes [N, K] and its codes there: ±1, or 0 past the root."""
        return self.inner_nodes[words], self.signs[words]


NOISE_POWER = 0.75


class NegativeSampling:
    """Tells a word from `negatives` noise words, drawn ∝ count^¾ (Mikolov et al. 2013).

    Each draw takes constant time, by Walker's alias method.
    """

    def __init__(self, counts: NDArray[np.int64], negatives: int) -> None:
        weights = counts**NOISE_POWER
        probabilities = (weights * (len(counts) / weights.sum())).tolist()
        aliases = list(range(len(counts)))
        small = [word for word, share in enumerate(probabilities) if share < 1]
        large = [word for word, share in enumerate(probabilities) if share >= 1]
        while small and large:
            lower, upper = small.pop(), large.pop()
            aliases[lower] = upper
            probabilities[upper] -= 1 - probabilities[lower]
            (small if probabilities[upper] < 1 else large).append(upper)
        self.negatives = negatives
        self.probabilities, self.aliases = (
            np.array(probabilities, np.float32),
            np.array(aliases, np.int32),
        )

    def decisions(
        self, words: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """Return each word's output rows [N, K] and signs: +1 for itself, then −1 for noise."""
        shape = (len(words), 1 + self.negatives)
        slots = rng.integers(len(self.probabilities), size=shape, dtype=np.int32)
        keep = rng.random(shape, np.float32) < self.probabilities.take(slots)
        other = self.aliases.take(slots)
        targets = other + keep * (slots - other)  # `np.where` is slow on a random condition
        targets[:, 0] = words
        signs = -(targets != targets[:, :1]).view(np.int8)  # noise that is the word itself is 0
        signs[:, 0] = 1
        return targets, signs


class Windows(NamedTuple):
    """A batch's random draws, as arrays or tensors, for the N words that subsampling kept."""

    words: Any
    positions: Any
    """Each word's position in the flattened batch."""
    documents: Any
    """Each word's document number, or 0."""
    starts: Any
    stops: Any
    """The window of word n runs from starts[n] up to stops[n], excluding the word itself."""
    targets: Any
    signs: Any
    """[N, K]. The rows of `outputs` that predict word n, and their labels: ±1, or 0 to skip."""


class WindowObjective(VectorObjective):
    """−log p(word | h) = −Σₖ log σ(signₖ · h · outputs[targetₖ]). A subclass defines h."""

    class Options(VectorObjective.Options):
        window: int = option(
            5, "The maximum window on each side. Each word's is drawn at random.", ge=1
        )
        output: Literal["negative_sampling", "hierarchical_softmax"] = option(
            "negative_sampling", "The approximation to the softmax over the vocabulary."
        )
        negatives: int = option(5, "Negative samples, shared by a whole window.", ge=1, le=1000)

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        default = type(options).model_fields["negatives"].default
        if options.output == "hierarchical_softmax" and options.negatives != default:
            raise options.refuse(
                "negatives", "hierarchical softmax uses no negative samples. Remove it."
            )
        self.outputs = nn.Parameter(torch.zeros(self.size, self.dim))

    @abstractmethod
    def inputs(self, context: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors h that predict each word from its context [N, C, D], and a mask."""

    @abstractmethod
    def predictions(self, sizes: Any) -> int:
        """Return how many unmasked vectors `inputs` gives for contexts of these sizes."""

    def survey(self, batches: Iterable[Batch]) -> None:
        super().survey(batches)
        vars(self).pop("_output", None)

    def draw(self, batch: Batch, rng: np.random.Generator) -> Windows:
        text = FlatText.of(batch)
        draws = rng.random(len(text.words), np.float32)
        words, positions, rows = text.only(draws < self.keep_probabilities.take(text.words))
        boundaries = rows.searchsorted(np.arange(len(batch["source"]) + 1))
        window, centres = self.options.window, np.arange(len(words))
        radius = rng.integers(min(window, 1), window + 1, len(words))
        starts = np.maximum(centres - radius, boundaries.take(rows))
        stops = np.minimum(centres + radius + 1, boundaries.take(rows + 1))
        documents = batch["document"].numpy().take(rows) if "document" in batch else 0 * rows
        return Windows(
            words, positions, documents, starts, stops, *self._output.decisions(words, rng)
        )

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        drawn = self.draw(batch, rng)._asdict()
        return batch | {f"{self.name}.{key}": torch.from_numpy(x) for key, x in drawn.items()}

    def count(self, batch: Batch) -> int:
        return self.predictions(self.sizes(self._windows(batch)))

    def sizes(self, windows: Windows) -> Any:
        """Return how many unmasked vectors `context` gives each word."""
        return windows.stops - windows.starts - 1

    def context(self, outputs: Outputs, windows: Windows) -> tuple[Tensor, Tensor]:
        """Return the vectors in each word's window [N, C, D], and their mask [N, C]."""
        window, device = self.options.window, windows.words.device
        centres = torch.arange(len(windows.words), device=device).unsqueeze(1)
        around = centres + torch.arange(-window, window + 1, device=device)
        valid = (windows.starts[:, None] <= around) & (around < windows.stops[:, None])
        positions = windows.positions[around * valid]
        return nn.functional.embedding(positions, self.embedded(outputs)), valid & (
            around != centres
        )

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        windows = self._windows(batch)
        inputs, valid = self.inputs(*self.context(outputs, windows))
        scores = inputs @ nn.functional.embedding(windows.targets, self.outputs).mT
        signs = windows.signs.unsqueeze(1) * valid.unsqueeze(2)
        return Loss(-(nn.functional.logsigmoid(signs * scores.float()) * signs.abs()).sum())

    def _windows(self, batch: Batch) -> Windows:
        return Windows(*(batch[f"{self.name}.{key}"] for key in Windows._fields))

    @cached_property
    def _output(self) -> NegativeSampling | HierarchicalSoftmax:
        counts = self.counts.cpu().numpy()
        if self.options.output == "hierarchical_softmax":
            return HierarchicalSoftmax(counts)
        return NegativeSampling(counts, self.options.negatives)


class SkipGram(WindowObjective, name="skipgram"):
    """word2vec's skip-gram: each word of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ Σ over c in the window of t: log p(wₜ | E[w_c])

    A window's words share their noise words, as in Ji et al. (2016).
    """

    default_lr = 0.025

    def inputs(self, context: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        return context, valid

    def predictions(self, sizes: Any) -> int:
        return int(sizes.sum())


class Cbow(WindowObjective, name="cbow"):
    """word2vec's CBOW: the mean of a window predicts its centre (Mikolov et al. 2013).

    loss = −Σₜ log p(wₜ | mean over c in the window of t: E[w_c])
    """

    default_lr = 0.05

    def inputs(self, context: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        sizes = valid.sum(1, keepdim=True)
        return (valid / sizes.clamp(min=1)).to(context).unsqueeze(1) @ context, sizes > 0

    def predictions(self, sizes: Any) -> int:
        return int((sizes > 0).sum())


def document_table(documents: int, dim: int) -> nn.Embedding:
    """Create the document embeddings, numbered from 1. Row 0, for unseen ones, stays zero."""
    table = nn.Embedding(1 + documents, dim, padding_idx=0)
    init_near_zero(table.weight).detach()[0] = 0
    return table


class ParagraphObjective(WindowObjective):
    """Adds a document's vector to each of its windows, like one more context word."""

    for_documents = True

    def context(self, outputs: Outputs, windows: Windows) -> tuple[Tensor, Tensor]:
        words, valid = super().context(outputs, windows)
        documents = outputs.heads["documents"](windows.documents).unsqueeze(1)
        return torch.cat([words, documents], 1), nn.functional.pad(valid, (0, 1), value=True)

    def sizes(self, windows: Windows) -> Any:
        return super().sizes(windows) + 1

    @classmethod
    def trial_heads(cls, model: Model) -> dict[str, nn.Module]:
        return {"documents": document_table(1, model.embedding_of("source").output_dim)}

    @classmethod
    def trial_labels(cls, batch: Batch) -> Batch:
        return {"document": torch.ones_like(batch["source"][:, :1])} if "source" in batch else {}


class PvDm(ParagraphObjective, Cbow, name="pv_dm"):
    """doc2vec's PV-DM: a document and a window together predict its centre (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | mean of D[document] and each E[w_c] in the window of t)
    """


class PvDbow(ParagraphObjective, SkipGram, name="pv_dbow"):
    """doc2vec's PV-DBOW: a document predicts each of its words (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | D[document]) + skip-gram's loss

    The second term puts words in the documents' space (Dai et al. 2015).
    """

    class Options(ParagraphObjective.Options):
        window: int = option(
            5, "The window of the skip-gram term. With 0, words get no vectors.", ge=0
        )

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if not options.window:  # random vectors could be mistaken for learned ones
            for weights in model.embedding_of("source").parameters():
                nn.init.zeros_(weights)
