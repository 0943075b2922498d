"""What word2vec's objectives share: predicting each word from the window round it."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Loss, Outputs, option
from plait_vectors.objectives.huffman import HierarchicalSoftmax
from plait_vectors.objectives.noise import NegativeSampling
from plait_vectors.objectives.static import Static, Text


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
