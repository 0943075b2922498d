"""Text classification and regression, for one text or a pair."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn

from plait import Model, PlaitError, notice
from plait.data import attention_maps
from plait.interfaces import (
    Assessment,
    Batch,
    Example,
    Pooling,
    Row,
    RunContext,
    collate,
    option,
)
from plait.nn import record_attention
from plait_classify.classes import Classes, Weights
from plait_classify.encoding import (
    Encoding,
    EncodingTask,
    TextEncoder,
    build_pooling,
    count_unlabelled,
)
from plait_classify.poolings import AttentionPooling
from plait_classify.regression import Regression, parse_number
from plait_classify.targets import Array, Label, Targets


class ClassifyOptions(EncodingTask.Options):
    pair: bool = option(False, "Read two texts, from the fields `text` and `pair`.")
    labels: list[str] | None = option(
        None, "The class names, in order. Taken from the training data if not set.", min_length=2
    )
    regression: bool = option(False, "Predict a number in place of a class.")
    sigmoid: bool = option(False, "Apply a sigmoid to a regression's output.")
    class_weights: Weights = option(
        None, "Class weights for the loss: {label: weight}, or balanced for inverse frequency."
    )
    pooling: Pooling.Options = option(
        "summary", "How the hidden states are pooled into one vector."
    )
    dropout: float = option(0.1, "Dropout on the pooled vector.", ge=0, lt=1)

    @field_validator("labels", mode="before")
    @classmethod
    def _labels_to_strings(cls, labels: Any) -> Any:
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


class Classify(EncodingTask, name="classify"):
    """Predicts a class or a number for one text or a pair, with a pooling and a linear layer."""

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
            raise options.refuse(
                "sigmoid", "applies only to regression. Set `regression` too, or remove it."
            )

    @property
    def _targets(self) -> Targets:
        if self.options.regression:
            return Regression(self.learned, sigmoid=self.options.sigmoid)
        return Classes(self.options.labels, self.options.class_weights, self.learned)

    @property
    def metrics(self) -> dict[str, bool]:
        return self._targets.metrics

    @property
    def metric_ranges(self) -> dict[str, tuple[float, float]]:
        if self.options.regression:
            return {"pearson": (-100, 100), "spearman": (-100, 100), "mse": (0, math.inf)}
        return {name: (0, 100) for name, higher in self._targets.metrics.items() if higher}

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
        encoder, targets = self.encoder(run), self._targets
        examples: list[Example | str] = []
        for row, each in zip(rows, self._encode_rows(encoder, rows), strict=True):
            if training and (empty := [name for name in self.fields if not row[name].strip()]):
                examples.append(f"an empty {empty[0]}")
            else:
                added = {"label": targets.encode(row["label"]), "truncated": [1] * each.truncated}
                examples.append(encoder.example(each) | added)
        return examples

    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        encoder, targets = self.encoder(run), self._targets
        if isinstance(targets, Classes) and not targets.names:
            raise PlaitError("this model has learned no labels. Train it, or set `task.labels`.")
        encodings = encoder.encode([self._split(line) for line in inputs])
        non_empty = {n: encodings[n] for n, line in enumerate(inputs) if line.strip()}
        outputs = encoder.map(partial(_head_outputs, encoder), non_empty)
        outputs = self._ensemble(run, outputs, inputs)
        return [
            {"input": line, **targets.answer(outputs.get(n)), "truncated": encodings[n].truncated}
            for n, line in enumerate(inputs)
        ]

    def explain(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        encoder = self.encoder(run)
        encodings = encoder.encode([self._split(line) for line in inputs])
        return [
            record | explanation(encoder, each if record["output"] else None)
            for record, each in zip(self.predict(run, inputs), encodings, strict=True)
        ]

    def cells(self, record: Mapping[str, Any]) -> dict[str, str]:
        if self.options.regression:
            return super().cells(record)
        probability = f"{record['probability']:.4f}" if record["output"] else ""
        return super().cells(record) | {"probability": probability}

    def vectors(self, record: Mapping[str, Any]) -> Array:
        """Return the class probabilities, or the predicted number. An empty line gives NaN."""
        row = [record["value"]] if self.options.regression else record["probabilities"].values()
        return np.array([list(row)], dtype=np.float64)

    def assess(self, run: RunContext, rows: Sequence[Row]) -> Assessment:
        encoder, targets = self.encoder(run), self._targets
        if not (self.learned or self.options.pair):
            notice(
                "Each record's `text` is read alone. If this model takes pairs, set task.pair=true."
            )
        withheld = targets.placeholders({row["label"] for row in rows if row["label"].strip()})
        rows = [row | {"label": ""} if row["label"] in withheld else row for row in rows]
        encodings = self._encode_rows(encoder, rows)
        truncated = encoder.count_truncated([each.truncated for each in encodings])
        counts = {"unlabelled": count_unlabelled(rows), "truncated": truncated}
        lines = [self.line(row) for row in rows]
        labels = [targets.encode(row["label"]) for row in rows]
        objective = _only_label_objective(run)

        def predict_batch(numbers: list[int], batch: Batch) -> list[tuple[float, float]]:
            """Return each row's prediction, and not its logits: there may be thousands."""
            found = dict(zip(numbers, _head_outputs(encoder, numbers, batch), strict=True))
            outputs = torch.stack(list(self._ensemble(run, found, lines).values()))
            losses = [0.0] * len(numbers)  # the first row carries the batch's summed loss
            if objective and any(batch_labels := [labels[number] for number in numbers]):
                losses[0] = _summed_loss(run, objective, outputs, batch_labels)
            return list(zip(targets.predictions(outputs).tolist(), losses, strict=True))

        results = encoder.map(predict_batch, dict(enumerate(encodings)))
        predictions = np.array([results[number][0] for number in range(len(rows))])
        total = sum(loss for _, loss in results.values())
        comparison = targets.compare(predictions, [row["label"] for row in rows])
        records = [
            {"input": line, "reference": reference, "output": output}
            for line, reference, output in zip(
                lines, comparison.references, comparison.outputs, strict=True
            )
        ]
        details = {name: count for name, count in counts.items() if count} | comparison.details
        loss = (
            {"loss": objective.options.weight * total / sum(map(len, labels))} if objective else {}
        )
        return Assessment(records, comparison.statistics, details=loss | details)

    def score(self, metric: str, totals: Array) -> float:
        return self._targets.score(metric, totals)

    def _ensemble(
        self, run: RunContext, outputs: dict[int, Tensor], lines: Sequence[str]
    ) -> dict[int, Tensor]:
        """Combine each line's logits with the predictions of the recipe's `combine` runs."""
        if run.combination is None:
            return outputs
        if not isinstance(targets := self._targets, Classes):
            raise PlaitError(
                "`combine` averages probabilities, and a regression has none. Remove it."
            )
        non_empty = [number for number in outputs if lines[number].strip()]
        probabilities = [
            dict(zip(targets.names, outputs[n].softmax(0).tolist(), strict=True)) for n in non_empty
        ]
        votes = run.combination.vote(run, [lines[number] for number in non_empty], probabilities)
        averaged = ([vote[name] for name in targets.names] for vote in votes)
        scores = (torch.tensor(each).clamp(min=1e-30).log() for each in averaged)
        return outputs | dict(zip(non_empty, scores, strict=True))

    def _encode_rows(self, encoder: TextEncoder, rows: Sequence[Row]) -> list[Encoding]:
        return encoder.encode([[row[field] for field in self.inputs] for row in rows])

    def _split(self, line: str) -> list[str]:
        """Split a line into one text or two. An imported model may take either."""
        self.check_input(line)
        if not line.strip():
            return [""]
        texts = line.split("\t")
        if len(texts) == 2 and (self.options.pair or (not self.learned and texts[1].strip())):
            return texts
        if "\t" in line.strip():
            notice("A line with a tab is read as one text, since `task.pair` is not set.")
        return [line]


def _head_outputs(encoder: TextEncoder, numbers: list[int], batch: Batch) -> Tensor:
    """Return the logits [B, classes], or the predicted numbers [B, 1], on the CPU."""
    heads = encoder.run.model.heads
    outputs: Tensor = heads["labels"](heads["pooling"](encoder.forward(batch)))
    return outputs.float().cpu()


def _only_label_objective(run: RunContext) -> Label | None:
    """Return the `label` objective if there is no other. Its loss needs no second forward pass."""
    objective = run.model.terms.get("label")
    return objective if len(run.model.terms) == 1 and isinstance(objective, Label) else None


def _summed_loss(run: RunContext, objective: Label, outputs: Tensor, labels: list[Any]) -> float:
    batch = {name: each.to(run.device) for name, each in collate({"label": labels}).items()}
    return float(objective.total(run.model.heads["labels"], outputs.to(run.device), batch))


def explanation(encoder: TextEncoder, encoding: Encoding | None) -> dict[str, Any]:
    """Return the tokens, the attention maps and, for attention pooling, each token's weight."""
    if encoding is None:
        return {"input_tokens": [], "attention": []}
    model, tokens = encoder.run.model, encoder.tokenizer.pieces(encoding.ids)
    with record_attention(model) as recorded:
        [memory] = encoder.map(lambda _, batch: [encoder.forward(batch)], {0: encoding}).values()
    maps = attention_maps(recorded, lambda _: (encoder.stack.kind, tokens, tokens))
    found: dict[str, Any] = {"input_tokens": tokens, "attention": [x.to_dict() for x in maps]}
    pooling = model.heads["pooling"]
    if isinstance(pooling, AttentionPooling) and memory.mask.size(1) == len(tokens):
        found["token_weights"] = pooling.weights(memory)[0].tolist()
    return found
