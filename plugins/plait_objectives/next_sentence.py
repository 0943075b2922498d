"""BERT's next-sentence prediction."""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Example, Loss, Objective, Outputs, Pooling, Tokenizer, option
from plait.nn import Linear
from plait_objectives.pairing import NoPairs, paired

OTHER = "other."


class NextSentence(Objective, name="nsp"):
    """Tell a text's true successor from text of another document (Devlin et al. 2019).

    loss = -Σ log p(y | [CLS] A [SEP] B [SEP])

    A passage is cut between two sentences. Each time that it is read, a coin decides whether its
    second half stays.
    """

    metrics = {"nsp_accuracy": True}

    class Options(Objective.Options):
        pooling: Pooling.Options = option(
            {"type": "first", "dense": "tanh"}, "How a pair becomes one vector. BERT's pooler."
        )

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        if model.encoder is None or model.decoder is not None:
            raise options.refuse(None, "nsp needs an `encoder`, and no `decoder`.")
        if "pooling" in model.heads:
            raise options.refuse(None, "nsp makes pairs of its own, so it needs the `task` fill.")
        pooling = model.heads["pooling"] = Pooling.build(options.pooling, model.encoder.output_dim)
        model.heads["pairs"] = Linear(pooling.output_dim, 2)

    def read_vocabulary(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def examples(self, examples: Iterator[Example]) -> Iterator[Example]:
        if (first := next(examples, None)) is None:
            return
        if "sentences" not in first:
            raise self.options.refuse(None, "nsp finds no passages. It needs the `task` fill.")
        try:
            yield from paired(chain([first], examples), self.tokenizer)
        except NoPairs as lack:
            raise self.options.refuse(None, f"{lack}; or train without nsp.") from lack

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        is_pair = batch["paired.mask"][:, 0]
        false = is_pair & (torch.rand(len(is_pair), generator=generator) < 0.5)
        kept = {name: each for name, each in batch.items() if not name.startswith(OTHER)}
        return kept | {
            **{n: _either(false, batch[OTHER + n], kept[n]) for n in kept if OTHER + n in batch},
            "nsp.rows": is_pair.nonzero().squeeze(1),
            "nsp.labels": false[is_pair].long(),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["nsp.labels"])

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        pooled = outputs.heads["pooling"](outputs.encoder).index_select(0, batch["nsp.rows"])
        logits, labels = outputs.heads["pairs"](pooled).float(), batch["nsp.labels"]
        total = nn.functional.cross_entropy(logits, labels, reduction="sum")
        return Loss(total, {"right": (logits.argmax(-1) == labels).sum().float()})

    def report(self, means: dict[str, float]) -> dict[str, float]:
        return {"nsp_accuracy": 100 * means["right"]}

    @classmethod
    def trial_labels(cls, batch: Batch) -> Batch:
        ids, mask = batch["source"], batch["source.mask"]
        other = {f"{OTHER}source": ids.flip(0), f"{OTHER}source.mask": mask.flip(0)}
        return other | {"paired.mask": mask[:, :1]}


def _either(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    width = max(chosen.size(1), otherwise.size(1))
    padded = (nn.functional.pad(each, (0, width - each.size(1))) for each in (chosen, otherwise))
    return torch.where(rows.unsqueeze(1), next(padded), next(padded))
