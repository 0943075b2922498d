"""BERT's next-sentence prediction, and the sentence pairs that it trains on."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from plait import Model
from plait.interfaces import Batch, Example, Loss, Objective, Outputs, Pooling, Tokenizer, option
from plait.nn import Linear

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


BLOCK = 20_000
"""Passages that are in memory together, and so can be paired with each other."""


class NoPairs(Exception):
    """Says what the corpus lacks."""


@dataclass
class Passage:
    document: int
    first: list[int]
    second: list[int]
    """Empty if the passage is a single sentence."""


def paired(examples: Iterator[Example], tokenizer: Tokenizer) -> Iterator[Example]:
    """Each passage as a true pair, and under `other.` with a false second half.

    The false half is another passage's second, as near in length as any, so that neither its size
    nor its edges give it away.
    """
    draw, earlier, block = random.Random(0), list[Passage](), list[Passage]()
    for example in chain(examples, [None]):
        if example is not None:
            block.append(_cut(example, tokenizer, draw))
            if len(block) % BLOCK:
                continue
        halves = [each for each in [*earlier, *block] if each.second]
        if len({each.document for each in halves}) > 1:
            strangers = _strangers(halves, draw)
            yield from (_example(each, strangers.get(id(each)), tokenizer) for each in block)
            earlier, block = [*block[-BLOCK:], *_one_each(halves)[:2]], []
    if block:
        raise NoPairs(_lack(block))


def _cut(example: Example, tokenizer: Tokenizer, draw: random.Random) -> Passage:
    ids, starts = example["source"], example["sentences"]
    closing = len(tokenizer.frame([])[0]) - starts[0]
    end = len(ids) - closing
    middle = draw.choice(starts[1:] or [end])
    return Passage(example["document"][0], ids[starts[0] : middle], ids[middle:end])


def _strangers(halves: list[Passage], draw: random.Random) -> dict[int, Passage]:
    """For each, the nearest from another document, in an order by the length of `second`."""
    ranked = sorted(halves, key=lambda each: (len(each.second), draw.random()))
    found: dict[int, Passage] = {}
    for order in (ranked[::-1], ranked):  # one that is no longer is sure to fit, so it wins
        last = stranger = None
        for each in order:
            if last is not None and last.document != each.document:
                stranger = last
            if stranger is not None:
                found[id(each)] = stranger
            last = each
    return found


def _one_each(halves: list[Passage]) -> list[Passage]:
    return list({each.document: each for each in halves}.values())


def _example(own: Passage, stranger: Passage | None, tokenizer: Tokenizer) -> Example:
    example = {"paired": [1] * bool(stranger)}
    false = stranger.second[: len(own.second)] if stranger else None
    closed = len(tokenizer.frame(own.first)[0])
    for name, second in (("source", own.second or None), ("other.source", false)):
        ids = example[name] = tokenizer.frame(own.first, second)[0]
        example[f"{name}.segments"] = [0] * closed + [1] * (len(ids) - closed)
    return example


def _lack(passages: list[Passage]) -> str:
    if len({each.document for each in passages}) == 1:
        return (
            "all the text is one document, and a false pair needs a second. Put an empty line "
            "between documents, or give each a file or a record of its own"
        )
    return (
        "fewer than two documents have two sentences in a row, so there are no true pairs. Keep "
        "each document's sentences together, with no empty line between them"
    )
