"""What a task, a combination, an importer, an exporter or a trainer may use of its run."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from plait.interfaces.batch import Batch, Row
from plait.interfaces.listener import Event
from plait.interfaces.search import Scorer, Search
from plait.interfaces.tokenizer import Tokenizer

if TYPE_CHECKING:
    from plait.config.options import RecipeOptions
    from plait.interfaces.combination import Combination
    from plait.interfaces.task import Task
    from plait.model import Model


class RecipeContext(Protocol):
    """A run's recipe, to be read."""

    @property
    def name(self) -> str: ...
    @property
    def options(self) -> "RecipeOptions": ...
    def to_dict(self) -> dict[str, Any]: ...
    def to_yaml(self) -> str: ...


class RunContext(Protocol):
    """The `run` that a part's methods are given. Each member means what it does on `plait.Run`."""

    @property
    def recipe(self) -> RecipeContext: ...
    @property
    def model(self) -> "Model": ...
    @property
    def tokenizers(self) -> dict[str, Tokenizer]: ...
    @property
    def task(self) -> "Task": ...
    @property
    def search(self) -> Search | None: ...
    @property
    def combination(self) -> "Combination | None": ...
    @property
    def device(self) -> torch.device: ...
    @property
    def folder(self) -> Path | None: ...
    def rows(self, split: str = "train") -> Iterator[Row]: ...
    def batches(
        self, split: str = "train", *, tokens: int = 1024, seed: int = 0, prepared: bool = True
    ) -> Iterator[Batch]: ...
    def scorer(self) -> Scorer: ...
    def predict(
        self, inputs: Iterable[str], *, details: bool = False, explain: bool = False
    ) -> list[Any]: ...
    def score(self, texts: Iterable[str]) -> list[dict[str, Any]]: ...
    def evaluate(self, split: str = "test") -> dict[str, Any]: ...


class TrainingContext(RunContext, Protocol):
    """The `run` that `Trainer.fit` is given, which can also write to the run's folder."""

    def record(self, event: Event) -> None: ...
    def save_checkpoint(
        self, step: int, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]
    ) -> None: ...
    def load_checkpoint(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None: ...
