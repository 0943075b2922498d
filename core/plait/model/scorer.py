"""A model as search sees it."""

from typing import TYPE_CHECKING

from torch import Tensor

from plait.interfaces import Batch, Scorer, State

if TYPE_CHECKING:
    from plait.model.model import Model


class ModelScorer(Scorer):
    def __init__(self, model: "Model") -> None:
        self.model = model
        self.vocabulary = model.vocabularies["target"]

    def start(self, batch: Batch) -> State:
        assert self.model.decoder is not None
        return self.model.decoder.start(self.model.encode(batch))

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.logits(tokens, mask, state).log_softmax(-1)

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        last = self.model.decode({"target": tokens, "target.mask": mask}, state).summary
        logits: Tensor = self.model.heads["tokens"](last)
        return logits.float()
