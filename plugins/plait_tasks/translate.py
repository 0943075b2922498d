"""Translation, and any other task from one text to another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from plait import Model, Run, notice
from plait.interfaces import Assessment, Example, Hypothesis, Metric, Row, Task, collate, option
from plait_tasks.languages import same_language


class Translate(Task, name="translate"):
    """From a source text to a target text, with an encoder and a decoder."""

    fields = ("source", "target")
    inputs = ("source",)
    defaults = {"tokenizer": "bpe", "objectives": ["next_token"], "search": "beam"}

    class Options(Task.Options):
        source_lang: str | None = option(None, "The source's language. The corpus's if not set.")
        target_lang: str | None = option(None, "The target's language. The corpus's if not set.")
        max_length: int = option(256, "Training drops a pair with more tokens on a side.", ge=1)
        output_ratio: float = option(
            2.0, "Output tokens allowed for each source token.", ge=0, le=100
        )
        output_extra: int = option(10, "Output tokens allowed beyond those.", ge=0, le=100_000)
        metrics: list[Metric.Options] = option(
            ["bleu", "chrf"], "The main one first.", min_length=1
        )

    options: Options

    def __init__(self, options: Options, languages: Mapping[str, str]) -> None:
        super().__init__(options, languages)
        source, target = languages.get("source"), languages.get("target")
        if not same_language(source, target) and (
            same_language(options.source_lang, target) or same_language(options.target_lang, source)
        ):  # the corpus is stored the other way round
            self.columns = {"source": "target", "target": "source"}
            source, target = target, source
        for name, stored in (("source_lang", source), ("target_lang", target)):
            if stored and (asked := getattr(options, name)) and not same_language(asked, stored):
                notice(f"task.{name} is {asked!r}, but that side of the corpus is {stored!r}.")
        built = [Metric.build(each, options.target_lang or target) for each in options.metrics]
        self._metrics = {metric.name: metric for metric in built}
        if len(self._metrics) < len(built):
            raise options.refuse("metrics", "a metric is listed twice. Keep one.")

    @property
    def metrics(self) -> dict[str, bool]:
        return {name: metric.higher_is_better for name, metric in self._metrics.items()}

    def texts(self, row: Row) -> dict[str, str]:
        return row

    def heads(self, model: Model) -> dict[str, nn.Module]:
        if model.encoder is None or model.decoder is None:
            missing = "encoder" if model.encoder is None else "decoder"
            raise model.options.refuse(missing, "translation needs one. Name it: transformer.")
        return {"tokens": model.token_head(model.decoder.output_dim, "target")}

    def examples(self, run: Run, rows: Sequence[Row], *, training: bool) -> list[Example | str]:
        sources, targets = (run.tokenizers[s].encode([row[s] for row in rows]) for s in self.fields)
        source_room, target_room = _room(run.model)
        if not training:
            sources = _cut(sources, source_room, "source", "only their beginnings are translated")
            targets = _cut(
                targets, target_room, "target", "perplexity counts only their beginnings"
            )
        source_room, target_room = (
            min(n, self.options.max_length) for n in (source_room, target_room)
        )
        source_end, vocabulary = (
            run.model.vocabularies["source"].eos,
            run.model.vocabularies["target"],
        )
        examples: list[Example | str] = []
        for row, source, target in zip(rows, sources, targets, strict=True):
            if training and not (row["source"].strip() and row["target"].strip()):
                examples.append("an empty side")
            elif training and len(source) > source_room:
                examples.append(f"a source of over {source_room} tokens")
            elif training and len(target) > target_room:
                examples.append(f"a target of over {target_room} tokens")
            else:
                examples.append(
                    {
                        "source": [*source, source_end],
                        "target": [vocabulary.bos, *target, vocabulary.eos],
                    }
                )
        return examples

    def size(self, lengths: Mapping[str, Any]) -> Any:
        return lengths["target"] - 1  # the start token is not predicted

    def predict(self, run: Run, inputs: Sequence[str]) -> list[dict[str, Any]]:
        whole = run.tokenizers["source"].encode(inputs)
        sources = _cut(whole, _room(run.model)[0], "source", "only their beginnings are translated")
        found: dict[int, list[Hypothesis]] = {}
        wanted = [index for index, text in enumerate(inputs) if text.strip()]
        for indices in _by_length(wanted, sources, self.options.batch_tokens):
            found.update(
                zip(indices, self._search(run, [sources[i] for i in indices]), strict=True)
            )
        records = []
        for index, text in enumerate(inputs):
            hypotheses = found.get(index, [Hypothesis([], 0.0, 0.0)])
            outputs = run.tokenizers["target"].decode([each.tokens for each in hypotheses])
            ranked = [
                {
                    "output": " ".join(output.splitlines()),
                    "score": each.score,
                    "log_probability": each.log_probability,
                }
                for output, each in zip(outputs, hypotheses, strict=True)
            ]
            truncated = len(sources[index]) < len(whole[index])
            records.append(
                {"input": text, **ranked[0], "truncated": truncated, "hypotheses": ranked}
            )
        return records

    def assess(self, run: Run, rows: Sequence[Row]) -> Assessment:
        inputs, references = ([row[side] for row in rows] for side in self.fields)
        outputs = [record["output"] for record in self.predict(run, inputs)]
        return Assessment(
            [
                {"input": text, "reference": reference, "output": output}
                for text, reference, output in zip(inputs, references, outputs, strict=True)
            ],
            {name: each.statistics(outputs, references) for name, each in self._metrics.items()},
            {name: text for name, each in self._metrics.items() if (text := each.signature())},
        )

    def score(self, metric: str, totals: NDArray[np.float64]) -> float:
        return self._metrics[metric].score(totals)

    def _search(self, run: Run, sources: list[list[int]]) -> list[list[Hypothesis]]:
        model, options = run.model, self.options
        assert model.decoder is not None and run.search is not None
        end, start = model.vocabularies["source"].eos, model.vocabularies["target"].bos
        batch = collate(
            {"source": [[*ids, end] for ids in sources], "target": [[start]] * len(sources)}
        )
        batch = {name: tensor.to(run.device) for name, tensor in batch.items()}
        caps = [
            min(int(options.output_ratio * len(ids)) + options.output_extra, _room(model)[1])
            for ids in sources
        ]
        state = model.decoder.start(model.encode(batch))
        return run.search.search(
            model.scorer(),
            state,
            batch["target"],
            batch["target.mask"],
            torch.tensor(caps, device=run.device),
        )


def _room(model: Model) -> tuple[int, int]:
    """The tokens of text that each side's positions hold, beside one control token."""
    assert model.encoder is not None and model.decoder is not None
    return (model.encoder.limit or 2**31) - 1, (model.decoder.limit or 2**31) - 1


def _cut(sequences: list[list[int]], room: int, side: str, effect: str) -> list[list[int]]:
    if count := sum(len(ids) > room for ids in sequences):
        notice(f"{count} {side} text(s) pass the model's limit of {room + 1} positions; {effect}.")
    return [ids[:room] for ids in sequences]


def _by_length(indices: list[int], sources: list[list[int]], tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for index in sorted(indices, key=lambda each: len(sources[each])):
        if batch and (len(batch) + 1) * (len(sources[index]) + 1) > tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
