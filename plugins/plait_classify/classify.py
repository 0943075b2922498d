"""The options of `classify`.
A class or a number for a text, or for a pair of texts.
What a classifier attended to.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn

from plait import Model, PlaitError, notice
from plait.interfaces import Assessment, Example, Pooling, Row, RunContext, collate, option
from plait.nn import record_attention
from plait_classify.classes import Classes, Weights
from plait_classify.encoding import Framed, Reader, ReadingTask, build_pooling, count_unlabelled
from plait_classify.poolings import AttentionPooling
from plait_classify.regression import Scale, parse_number
from plait_classify.targets import Array, Label, Targets


class ClassifyOptions(ReadingTask.Options):
    pair: bool = option(False, "Read two texts, from the fields `text` and `pair`.")
    labels: list[str] | None = option(
        None, "The classes, in order. Those of the training data if not set.", min_length=2
    )
    regression: bool = option(False, "The label is a number to come close to, not a class.")
    sigmoid: bool = option(False, "Pass a regression's output through a sigmoid, into 0 to 1.")
    class_weights: Weights = option(
        None, "Each class's weight in the loss, as {label: weight}, or balanced: by its rarity."
    )
    pooling: Pooling.Options = option("summary", "How the states become one vector.")
    dropout: float = option(0.1, "Dropout on that vector.", ge=0, lt=1)

    @field_validator("labels", mode="before")
    @classmethod
    def _as_a_file_spells_them(cls, labels: Any) -> Any:
        if not isinstance(labels, list):
            return labels
        return [str(each).lower() if isinstance(each, int | float) else each for each in labels]

    @field_validator("labels")
    @classmethod
    def _distinct(cls, labels: list[str] | None) -> list[str] | None:
        names = [" ".join(each.split()) for each in labels or ()]
        if "" in names or len(set(names)) < len(names):
            raise ValueError("a label is empty or listed twice. Give each class its own name.")
        return names or None

    @field_validator("class_weights", mode="before")
    @classmethod
    def _positive(cls, weights: Any) -> Any:
        if isinstance(weights, dict) and all(
            type(each) in (int, float) and each > 0 for each in weights.values()
        ):
            return {str(label): weight for label, weight in weights.items()}
        if weights not in (None, "balanced"):
            raise ValueError("expected balanced, or weights above 0 by label: {spam: 3}.")
        return weights


class Classify(ReadingTask, name="classify"):
    """A class or a number for one text or a pair: a stack, a pooling and a linear layer."""

    fixed = ("labels", "regression", "sigmoid", "class_weights", "pooling", "dropout")
    defaults = {"tokenizer": "bpe", "objectives": ["label"]}

    class Options(ClassifyOptions):
        pass

    options: Options

    def __init__(self, options: Options, languages: Mapping[str, str]) -> None:
        self.inputs = ("text", "pair") if options.pair else ("text",)
        self.fields = (*self.inputs, "label")
        self.label = None if options.regression else "label"
        super().__init__(options, languages)
        for name in ("labels", "class_weights"):
            if options.regression and getattr(options, name):
                raise options.refuse(name, "`regression` has no classes. Remove one of the two.")
        if options.sigmoid and not options.regression:
            raise options.refuse("sigmoid", "applies only to `regression`. Set that too.")

    @property
    def _targets(self) -> Targets:
        if self.options.regression:
            return Scale(self.learned, sigmoid=self.options.sigmoid)
        return Classes(self.options.labels, self.options.class_weights, self.learned)

    @property
    def metrics(self) -> dict[str, bool]:
        return self._targets.metrics

    def check_row(self, row: Row) -> None:
        if self.options.regression:
            parse_number(row["label"])

    def check_input(self, text: str) -> None:
        if self.options.pair and text.strip() and (tabs := text.count("\t")) != 1:
            raise PlaitError(
                f"this model reads pairs, but {text!r:.80} has {tabs} tabs. "
                "Put one tab between the two texts."
            )

    def learn(self, rows: Iterable[Row]) -> dict[str, Any]:
        labels = (row["label"] for row in rows if row["label"].strip())
        if (first := next(labels, None)) is None:
            raise PlaitError("no training record has a label. Check the `label` column.")
        return self._targets.learn(chain([first], labels))

    def is_labelled(self, rows: Iterable[Row]) -> bool:
        labels = {row["label"] for row in rows if row["label"].strip()}
        return bool(labels - self._targets.placeholders(labels))

    def heads(self, model: Model) -> dict[str, nn.Module]:
        pooling = build_pooling(self.options.pooling, model, model.sole_stack().output_dim)
        labels = self._targets.head(pooling.output_dim, self.options.dropout)
        return {"pooling": pooling, "labels": labels}

    def examples(
        self, run: RunContext, rows: Sequence[Row], *, training: bool
    ) -> list[Example | str]:
        reader, targets = self.reader(run), self._targets
        examples: list[Example | str] = []
        for row, each in zip(rows, self._frame(reader, rows), strict=True):
            if training and (empty := [name for name in self.fields if not row[name].strip()]):
                examples.append(f"an empty {empty[0]}")
            else:
                added = {"label": targets.encode(row["label"]), "truncated": [1] * each.truncated}
                examples.append(reader.example(each) | added)
        return examples

    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        reader, targets = self.reader(run), self._targets
        if isinstance(targets, Classes) and not targets.names:
            raise PlaitError("this model has learned no labels. Train it, or set `task.labels`.")
        framed = reader.frame_texts([self._split(line) for line in inputs])
        asked = {n: framed[n] for n, line in enumerate(inputs) if line.strip()}
        outputs = {n: own for found in _outputs(reader, asked) for n, own in found.items()}
        outputs = self._joined(run, outputs, inputs)
        return [
            {"input": line, **targets.answer(outputs.get(n)), "truncated": framed[n].truncated}
            for n, line in enumerate(inputs)
        ]

    def explain(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        reader = self.reader(run)
        framed = reader.frame_texts([self._split(line) for line in inputs])
        return [
            record | explanation(reader, each if record["output"] else None)
            for record, each in zip(self.predict(run, inputs), framed, strict=True)
        ]

    def cells(self, record: Mapping[str, Any]) -> dict[str, str]:
        if self.options.regression:
            return super().cells(record)
        share = f"{record['probability']:.4f}" if record["output"] else ""
        return super().cells(record) | {"probability": share}

    def vectors(self, record: Mapping[str, Any]) -> Array:
        """The classes' probabilities, or the number. An empty line gives NaN."""
        row = [record["value"]] if self.options.regression else record["probabilities"].values()
        return np.array([list(row)], dtype=np.float64)

    def assess(self, run: RunContext, rows: Sequence[Row]) -> Assessment:
        reader, targets = self.reader(run), self._targets
        if not (self.learned or self.options.pair):
            notice(
                "Each record's `text` is read alone. If this model takes pairs, set task.pair=true."
            )
        hidden = targets.placeholders({row["label"] for row in rows if row["label"].strip()})
        rows = [row | {"label": ""} if row["label"] in hidden else row for row in rows]
        framed = self._frame(reader, rows)
        truncated = reader.count_truncated([each.truncated for each in framed])
        counts = {"unlabelled": count_unlabelled(rows), "truncated": truncated}
        lines = [self.line(row) for row in rows]
        labels = [targets.encode(row["label"]) for row in rows]
        # Only one batch's scores are held at a time, since there may be thousands of classes.
        predictions, total, term = np.empty(len(rows)), 0.0, _sole_objective(run)
        for found in _outputs(reader, dict(enumerate(framed))):
            outputs = torch.stack(list(self._joined(run, found, lines).values()))
            predictions[list(found)] = targets.predictions(outputs)
            if term and any(own := [labels[number] for number in found]):
                total += _summed_loss(run, term, outputs, own)
        marks = targets.mark(predictions, [row["label"] for row in rows])
        records = [
            {"input": line, "reference": right, "output": output}
            for line, right, output in zip(lines, marks.references, marks.outputs, strict=True)
        ]
        details = {name: count for name, count in counts.items() if count} | marks.details
        loss = {"loss": term.options.weight * total / sum(map(len, labels))} if term else {}
        return Assessment(records, marks.statistics, details=loss | details)

    def score(self, metric: str, totals: Array) -> float:
        return self._targets.score(metric, totals)

    def _joined(
        self, run: RunContext, outputs: dict[int, Tensor], lines: Sequence[str]
    ) -> dict[int, Tensor]:
        """The scores of numbered lines, with those of the runs in the recipe's `combine`."""
        if run.combination is None:
            return outputs
        if not isinstance(targets := self._targets, Classes):
            raise PlaitError("`combine` joins probabilities, and a regression has none. Remove it.")
        asked = [number for number in outputs if lines[number].strip()]
        own = [dict(zip(targets.names, outputs[n].softmax(0).tolist(), strict=True)) for n in asked]
        votes = run.combination.vote(run, [lines[number] for number in asked], own)
        shares = ([vote[name] for name in targets.names] for vote in votes)
        scores = (torch.tensor(each).clamp(min=1e-30).log() for each in shares)
        return outputs | dict(zip(asked, scores, strict=True))

    def _frame(self, reader: Reader, rows: Sequence[Row]) -> list[Framed]:
        return reader.frame_texts([[row[field] for field in self.inputs] for row in rows])

    def _split(self, line: str) -> list[str]:
        """A line's one text or two. An imported model does not say which it was trained on."""
        self.check_input(line)
        if not line.strip():
            return [""]
        texts = line.split("\t")
        if len(texts) == 2 and (self.options.pair or (not self.learned and texts[1].strip())):
            return texts
        if "\t" in line.strip():
            notice("A line with a tab is read as one text, since `task.pair` is not set.")
        return [line]


def _outputs(reader: Reader, inputs: Mapping[int, Framed]) -> Iterator[dict[int, Tensor]]:
    """Yield the head's outputs by input number, a batch at a time."""
    heads = reader.run.model.heads
    for numbers, memory in reader.memories(inputs):
        outputs = heads["labels"](heads["pooling"](memory)).float().cpu()
        yield dict(zip(numbers, outputs, strict=True))


def _sole_objective(run: RunContext) -> Label | None:
    """Its loss comes from outputs that are at hand. Other objectives need a pass of their own."""
    term = run.model.terms.get("label")
    return term if len(run.model.terms) == 1 and isinstance(term, Label) else None


def _summed_loss(run: RunContext, term: Label, outputs: Tensor, labels: list[Any]) -> float:
    batch = {name: each.to(run.device) for name, each in collate({"label": labels}).items()}
    return float(term.total(run.model.heads["labels"], outputs.to(run.device), batch))


def explanation(reader: Reader, framed: Framed | None) -> dict[str, Any]:
    """The tokens, the stack's attention maps, and the tokens' weights if the pooling attends."""
    if framed is None:
        return {"input_tokens": [], "attention": []}
    model, tokens = reader.run.model, reader.tokenizer.pieces(framed.ids)
    with record_attention(model) as recorded:
        [(_, memory)] = reader.memories({0: framed})
    square = [
        (name, each[0].cpu().double().round(decimals=5).tolist())
        for name, passes in recorded.items()
        for each in passes
        if each.shape[2:] == (len(tokens), len(tokens))
    ]
    axes = {"kind": reader.stack.kind, "queries": tokens, "keys": tokens}
    maps = [
        axes | {"layer": layer, "module": name, "weights": weights}
        for layer, (name, weights) in enumerate(square, 1)
    ]
    found: dict[str, Any] = {"input_tokens": tokens, "attention": maps}
    pooling = model.heads["pooling"]
    if isinstance(pooling, AttentionPooling) and memory.mask.size(1) == len(tokens):
        found["token_weights"] = pooling.weights(memory)[0].tolist()
    return found
