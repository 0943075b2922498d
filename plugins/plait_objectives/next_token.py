"""Predict each token from those before it."""

import math

import torch
from torch import Tensor

from plait import Model
from plait.interfaces import Batch, Loss, Objective, Outputs, option
from plait.nn import head_loss


class NextToken(Objective, name="next_token"):
    """Teacher forcing, with label smoothing (Szegedy et al. 2016).

    loss = -Σₜ [(1 - ε) log p(yₜ | y<ₜ, x) + ε · mean over v of log p(v | y<ₜ, x)]

    A target's first token, usually the start token, is context only. Perplexity is unsmoothed.
    Beside a task that reads with a decoder, it is GPT's second objective (Radford et al. 2018).
    """

    metrics = {"perplexity": False}

    class Options(Objective.Options):
        label_smoothing: float = option(0.0, "ε, the share spread over all tokens.", ge=0, lt=1)

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if model.predictor is not None:
            raise options.refuse(None, "a `predictor` learns from no loss. Set `objectives: []`.")
        if model.decoder is None:
            raise options.refuse(None, "next_token needs a `decoder`.")
        if any(isinstance(each, NextToken) for each in model.terms.values()):
            raise options.refuse(None, "another objective predicts the next token too. Keep one.")
        self.auxiliary = "tokens" not in model.heads
        if self.auxiliary:
            model.heads["tokens"] = model.token_head(model.decoder.output_dim, "target")

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        tokens, real = batch["target"], batch["target.mask"][:, 1:]
        labels = tokens[:, 1:][real]
        if self.auxiliary:  # the task reads the last token too
            real = torch.nn.functional.pad(real, (0, 1))
        else:
            batch = batch | {"target": tokens[:, :-1], "target.mask": real}
        places = real.flatten().nonzero().squeeze(1)
        return batch | {"next_token.places": places, "next_token.labels": labels}

    def count(self, batch: Batch) -> int:
        return int((batch["next_token.labels"] >= 0).sum())  # the label -100 is ignored

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        states, labels = self.predicting(outputs, batch), batch["next_token.labels"]
        loss, nll = head_loss(outputs.heads["tokens"], states, labels, self.options.label_smoothing)
        return Loss(loss, {"nll": nll})

    def predicting(self, outputs: Outputs, batch: Batch) -> Tensor:
        """The decoder's state before each label."""
        assert outputs.decoder is not None
        return outputs.decoder.states.flatten(0, 1).index_select(0, batch["next_token.places"])

    def report(self, means: dict[str, float]) -> dict[str, float]:
        return {"perplexity": math.exp(min(means["nll"], 700))}
