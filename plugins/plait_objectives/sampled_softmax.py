"""`next_token`, trained on a part of the vocabulary at a time."""

import torch
from torch.nn import functional

from plait import Model
from plait.interfaces import Batch, Loss, Outputs, option
from plait.nn import cross_entropy
from plait_objectives.next_token import NextToken


class SampledSoftmax(NextToken, name="sampled_softmax"):
    """`next_token` with the softmax's sum estimated from a sample (Jean et al. 2015).

    Σᵥ exp(logitᵥ) ≈ Σ over the sample of exp(logitᵥ) / πᵥ

    The sample holds the batch's own tokens, with π = 1, and each other with the chance
    π = min(1, `common` / (id + 1)), since tokenizers number common tokens first. The estimate is
    unbiased. It serves training alone: scores come from the whole vocabulary.

    On the same ground, the output bias starts at Zipf's law, which is slow to learn by gradient.
    """

    class Options(NextToken.Options):
        common: int = option(
            400, "Tokens that are always in the sample. About 3 times as many are drawn.", ge=1
        )

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if options.label_smoothing:
            raise options.refuse("label_smoothing", "needs every token's logit. Use next_token.")
        if "bias" not in dict(model.heads["tokens"].named_parameters()):
            raise options.refuse(None, "needs an output layer with a bias. Use next_token.")
        vocabulary = model.vocabularies["target"]
        self.size = vocabulary.size
        ranks = torch.arange(1.0, self.size + 1)
        ranks[sorted(vocabulary.control - {vocabulary.eos, vocabulary.unk})] = self.size
        model.heads["tokens"].get_parameter("bias").detach().copy_(-ranks.log())

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        batch = super().prepare(batch, generator)
        if not self.training:
            return batch
        labels = batch["next_token.labels"]
        chances = (self.options.common / torch.arange(1, self.size + 1)).clamp(max=1)
        chances[labels] = 1
        sample = (torch.rand(self.size, generator=generator) < chances).nonzero().squeeze(1)
        return batch | {
            "sampled_softmax.sample": sample,
            "sampled_softmax.log_chances": chances[sample].log(),
            "sampled_softmax.labels": torch.searchsorted(sample, labels),
        }

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        if (sample := batch.get("sampled_softmax.sample")) is None:
            return super().loss(outputs, batch)
        head = outputs.heads["tokens"]
        logits = functional.linear(
            head.get_submodule("fit")(self.predicting(outputs, batch)),
            head.get_parameter("weight").index_select(0, sample),
            head.get_parameter("bias")[sample] - batch["sampled_softmax.log_chances"],
        )
        loss, nll = cross_entropy(logits, batch["sampled_softmax.labels"])
        return Loss(loss, {"nll": nll})
