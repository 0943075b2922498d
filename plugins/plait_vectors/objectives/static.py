"""What all the objectives that train an embedding alone share."""

from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Objective, Outputs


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


class Static(Objective):
    """An objective for a model that is an embedding and no more."""

    usual_rate: ClassVar[float]
    """The learning rate that the method's own tool starts with."""
    of_documents: ClassVar[bool] = False

    def __init__(self, options: Objective.Options, model: Model) -> None:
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

    def embedded(self, outputs: Outputs) -> Tensor:
        """The vector at each place of the flattened batch: [B·T, D]."""
        assert outputs.embedded is not None
        return outputs.embedded.flatten(0, 1)


def near_zero(weights: Tensor) -> Tensor:
    """A rare word gets few updates, and a larger start would drown them."""
    return nn.init.uniform_(weights, -1 / weights.size(1), 1 / weights.size(1))
