"""A model with all that it needs to read and write text."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch

from plait.config.recipe import Recipe
from plait.data.cache import digest
from plait.data.corpus import Corpus
from plait.data.options import SPLITS
from plait.data.split import Split
from plait.errors import PlaitError, suggest
from plait.interfaces import Batch, Combination, Row, Scorer, Search, Task, Tokenizer, Trainer
from plait.messages import notice
from plait.model.model import Model
from plait.runs import evaluating, leakage, weights
from plait.runs.extracting import Extractor
from plait.runs.feed import Feed
from plait.runs.memory import short_of_memory
from plait.runs.outcome import Outcome
from plait.runs.placement import Placement

_MEND_MEMORY = "Lower `task.batch_tokens`, or a beam's `search.size`."


class Run:
    """What `plait.train`, `plait.load` and `plait.build` return.

    Attributes:
        recipe: what it was made from.
        model: an ordinary `torch.nn.Module`.
        tokenizers: by side, `source` and `target`. One object serves both if it is joint.
        task, search: the recipe's parts, built.
        folder: where it is stored, or None.
        scores: by split, the figures that training ended with.
    """

    model: Model

    def __init__(self, recipe: Recipe) -> None:
        options = recipe.options
        self.recipe = recipe
        self.folder: Path | None = None
        self.scores: dict[str, dict[str, Any]] = {}
        self.task = task = Task.build(options.task, options.data.languages)
        self.search = Search.build(options.search) if options.search else None
        source = Tokenizer.build(options.tokenizer)
        target = Tokenizer.build(options.target_tokenizer) if options.target_tokenizer else source
        self.tokenizers = {"source": source, "target": target}
        self._trainer = Trainer.build(options.train)
        self._corpus = Corpus(
            options.data,
            task.columns,
            inputs=task.together or task.inputs,
            label=task.label,
            documents=task.reads_documents,
            validates=self._trainer.validates,
            check=None if type(task).check_row is Task.check_row else task.check_row,
        )
        self._trained_on: dict[str, str] = {}
        self._combination = Combination.build(options.combine) if options.combine else None
        self._combined: Scorer | None = None
        self._extractor: Extractor | None = None
        self._checked_weights: object = None

    @overload
    def predict(
        self,
        inputs: Iterable[str],
        *,
        details: Literal[False] = False,
        explain: Literal[False] = False,
    ) -> list[str]: ...
    @overload
    def predict(
        self, inputs: Iterable[str], *, details: Literal[True], explain: bool = False
    ) -> list[dict[str, Any]]: ...
    @overload
    def predict(self, inputs: Iterable[str], *, explain: Literal[True]) -> list[dict[str, Any]]: ...
    def predict(
        self, inputs: Iterable[str], *, details: bool = False, explain: bool = False
    ) -> list[Any]:
        """One answer an input, in order.

        With `details`, records that also hold scores. With `explain`, records that hold token
        scores, attention weights and word alignments too.
        """
        records = self._records(_texts(inputs), explain)
        note_truncated(sum(bool(each.get("truncated")) for each in records), len(records))
        return records if details or explain else [record["output"] for record in records]

    def score(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """For a language model: each text's `log_probability`, and that of each of its `tokens`."""
        with self._scoring():
            return self._checked(self.task.likelihoods(self, _texts(texts)))

    def evaluate(self, split: str = "test") -> dict[str, Any]:
        """`examples`, the task's metrics and the loss, on `train`, `valid` or `test`."""
        weights.refuse_nan(weights.weights_of(self.model), self.folder)
        if split == "test" and self._scored_on(split) != self._trained_on.get(split):
            leakage.refuse_copy_of_train(self)
        return self._evaluate(split)[0] | leakage.overlap(self, split)

    def rows(self, split: str = "train") -> Iterator[Row]:
        """A split's records as they were read, in order, by the task's fields."""
        return iter(self._split(split))

    def scorer(self) -> Scorer:
        """The model as a search sees it, joined by any runs that the recipe's `combine` names."""
        own = self.task.scorer(self)
        if self._combination is not None and self._combined is None:
            with self.recipe._locating(), self._scoring():
                self._combined = self._combination.combine(self, own)
        return self._combined or own

    def vote(self, inputs: Sequence[str], own: list[dict[str, float]]) -> list[dict[str, float]]:
        """A classifier's probabilities by label, joined by those of any runs in `combine`."""
        if self._combination is None:
            return own
        with self.recipe._locating():
            return self._combination.vote(self, inputs, own)

    def batches(
        self, split: str = "train", *, tokens: int = 1024, seed: int = 0, prepared: bool = True
    ) -> Iterator[Batch]:
        """One shuffled pass over a split, on the model's device and ready for `model.loss`.

        If not `prepared`, the batches are the task's examples as they stand, on the CPU.
        """
        feed = Feed(self, self._split(split), training=split == "train")
        plan = feed.plan(tokens, [seed])
        return self._prepared(feed, plan, seed) if prepared else map(feed.batch, plan)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the run as it now is, with any parts swapped by hand, to a new folder."""
        from plait.runs.storing import save

        save(self, Path(folder))

    def export(self, to: str, path: str | os.PathLike[str]) -> None:
        """Write the model for another tool. `plait list exporter` gives the formats."""
        from plait.runs.exporting import export

        export(self, to, Path(path))

    @property
    def device(self) -> torch.device:
        return self._placement.device

    @cached_property
    def _placement(self) -> Placement:
        with self.recipe._locating():
            return Placement(self.recipe.options)

    def _records(self, inputs: Sequence[str], explain: bool = False) -> list[dict[str, Any]]:
        self._refuse_nan_weights()
        answer = self.task.explain if explain else self.task.predict
        with self._scoring():
            return self._checked(answer(self, inputs))

    def _refuse_nan_weights(self) -> None:
        """Read the weights again only after they have changed, since that takes a while."""
        tensors = weights.weights_of(self.model)
        versions = [(t.data_ptr(), t.is_inference() or t._version) for t in tensors.values()]
        if versions != self._checked_weights:
            weights.refuse_nan(tensors, self.folder)
            self._checked_weights = versions

    def _checked(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for record in records:
            if any(isinstance(each, float) and math.isnan(each) for each in record.values()):
                raise PlaitError(
                    f"the model gives NaN for {record.get('input')!r:.80}. A weight may be NaN or "
                    "infinite, or an activation may have overflowed: try `precision=float32`."
                )
        if any(each.get("output") == "" and each.get("input") for each in records):
            # A search finds nothing among NaNs, and an edit through `.data` changes no version.
            weights.refuse_nan(weights.weights_of(self.model), self.folder)
        return records

    def _split(self, name: str) -> Split:
        if name not in SPLITS:
            raise PlaitError(f"there is no split named {name!r}. {suggest(name, SPLITS)}")
        with self.recipe._locating():
            split = self._corpus.split(name)
        if split is None:
            raise PlaitError(
                f"this run's data has no {name} split. Score another, or set `data.{name}`."
            )
        return split

    def _scored_on(self, split: str) -> str:
        """A hash of the examples that a split's scores come from. Refuses one that is missing."""
        task = self.task
        return digest(task.options.dump()) if task.standalone else self._split(split).fingerprint

    def _evaluate(self, split: str) -> tuple[dict[str, Any], Outcome]:
        return evaluating.evaluate(self, split)

    def _losses(self, split: str) -> dict[str, float]:
        return evaluating.losses(self, split)

    def _prepared(self, feed: Feed, plan: Sequence[np.ndarray], seed: int) -> Iterator[Batch]:
        generator = torch.Generator().manual_seed(seed)
        for indices in plan:
            yield self._placement.move(self.model.prepare(feed.batch(indices), generator))

    @contextmanager
    def _scoring(self) -> Iterator[None]:
        # A model that is in eval mode is left untouched, so that threads can share it.
        training = [module for module in self.model.modules() if module.training]
        if training:
            self.model.eval()
        try:
            with (
                short_of_memory("scoring or predicting", _MEND_MEMORY),
                self._placement.scoring(self.model),
            ):
                yield
        finally:
            for module in training:
                module.training = True

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Set the combination aside."""
        combination, self._combination, self._combined = self._combination, None, None
        try:
            yield
        finally:
            self._combination = combination

    def __repr__(self) -> str:
        return f"<Run {self.folder or self.recipe.name}>"


def note_truncated(count: int, total: int) -> None:
    if count:
        notice(
            f"{count:,} of {total:,} inputs pass the model's limit on length, and are truncated."
        )


def _texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise PlaitError("this takes a list of texts. Put this one in brackets.")
    return list(texts)
