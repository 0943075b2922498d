"""What the objectives share in which an encoder guesses tokens of its own input."""

from collections.abc import Iterable

import torch

from plait import Model
from plait.interfaces import Batch, Encoder, Objective


class Guessing(Objective):
    """A subclass calls `add_head`, and its `prepare` adds `NAME.labels`."""

    def __init__(self, options: Objective.Options, model: Model) -> None:
        super().__init__(options, model)
        if model.encoder is None or model.encoder.causal:
            raise options.refuse(
                None,
                f"{self.name} needs an `encoder` that sees both sides of a token. "
                "A causal stack learns by next_token.",
            )
        if model.decoder is not None:
            raise options.refuse(None, f"{self.name} trains an encoder alone. Remove `decoder`.")
        if any(isinstance(each, Guessing) for each in model.terms.values()):
            raise options.refuse(None, "another objective guesses these tokens too. Keep one.")
        self.vocabulary = model.vocabularies["source"]

    def encoder_of(self, model: Model) -> Encoder:
        assert model.encoder is not None
        return model.encoder

    def add_head(self, model: Model, width: int) -> None:
        head = model.heads["tokens"] = model.token_head(width, "source")
        self._biases = [each for name, each in head.named_parameters() if name == "bias"]

    def survey(self, batches: Iterable[Batch]) -> None:
        """A new output bias starts at the tokens' frequencies, which are slow to learn."""
        for bias in (each.detach() for each in self._biases if not each.any()):
            counts = torch.ones(len(bias), dtype=torch.int64)
            for batch in batches:
                counts += batch["source"][batch["source.mask"]].bincount(minlength=len(bias))
            bias.copy_((counts / counts.sum()).log())

    def count(self, batch: Batch) -> int:
        return int((batch[f"{self.name}.labels"] >= 0).sum())  # the label -100 is ignored
