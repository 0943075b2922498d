"""What all the objectives that train an embedding alone share."""

from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Objective, Outputs, option

LEAST_THRESHOLD = 100
"""In occurrences. Without it, subsampling would leave next to nothing of a small corpus."""


class Text(NamedTuple):
    """A batch's tokens in one row, without the padding."""

    words: NDArray[np.int64]
    places: NDArray[np.intp]
    """Where each stands in the flattened batch."""
    rows: NDArray[np.intp]

    @classmethod
    def of(cls, batch: Batch) -> "Text":
        ids = batch["source"].numpy()
        places = np.flatnonzero(batch["source.mask"].numpy())
        return cls(ids.ravel()[places], places, places // ids.shape[1])

    def only(self, kept: NDArray[np.bool_]) -> "Text":
        places = np.flatnonzero(kept)
        return Text(self.words.take(places), self.places.take(places), self.rows.take(places))


class Static(Objective):
    """An objective for a model that is an embedding and no more."""

    usual_rate: ClassVar[float]
    """The learning rate that the method's own tool starts with."""
    of_documents: ClassVar[bool] = False

    class Options(Objective.Options):
        subsample: float = option(
            1e-4, "Thin out words above this share of the text. 0 keeps all.", ge=0, lt=1
        )

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if model.embedding is None or model.encoder or model.decoder:
            raise options.refuse(
                None, f"{self.name} trains an embedding alone, with no encoder or decoder."
            )
        if self.of_documents != ("documents" in model.heads):
            task = "document_vectors" if self.of_documents else "word_vectors"
            raise options.refuse(None, f"{self.name} needs the `task` {task}.")
        self.size, self.dim = model.vocabularies["source"].size, model.embedding.output_dim
        for weights in model.embedding.parameters():
            near_zero(weights)
        self.counts: Tensor
        self.register_buffer("counts", torch.ones(self.size, dtype=torch.int64))

    def survey(self, batches: Iterable[Batch]) -> None:
        counts = np.zeros(self.size, np.int64)
        for batch in batches:
            counts += np.bincount(Text.of(batch).words, minlength=self.size)
        self.counts.copy_(torch.from_numpy(counts))
        vars(self).pop("chances", None)

    @cached_property
    def chances(self) -> NDArray[np.float32]:
        """Each word's chance of surviving subsampling: √(t/f) + t/f, as in word2vec's code."""
        share, counts = self.options.subsample, self.counts.cpu().numpy()
        threshold = max(share * counts.sum(), LEAST_THRESHOLD)
        ratios = threshold / counts.clip(1) if share else np.ones(self.size)
        return (np.sqrt(ratios) + ratios).astype(np.float32)

    def embedded(self, outputs: Outputs) -> Tensor:
        """The vector at each place of the flattened batch: [B·T, D]."""
        assert outputs.embedded is not None
        return outputs.embedded.flatten(0, 1)


def near_zero(weights: Tensor) -> Tensor:
    """A rare word gets few updates, and a larger start would drown them."""
    return nn.init.uniform_(weights, -1 / weights.size(1), 1 / weights.size(1))
