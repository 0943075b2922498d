"""What a text's label can be: one of some classes, or a number."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait.nn import Dropout

Array = NDArray[np.float64]


PLACEHOLDERS = frozenset(["-1", "-1.0", "-100", "?", "-", "_", "nan", "none", "null", "n/a", "na"])
"""What benchmarks write in place of the labels that they keep secret."""


class LabelHead(nn.Linear):
    """Dropout and a linear layer, with an output for each class, or one alone for a number."""

    class_weights: Tensor | None
    unit = 1.0
    """What a number is counted in, so that weights of the usual size can reach labels of any."""

    def __init__(
        self, input_dim: int, outputs: int, dropout: float, weights: list[float] | None = None
    ) -> None:
        super().__init__(input_dim, outputs)
        self.dropout = Dropout(dropout)
        given = None if weights is None else torch.tensor(weights)
        self.register_buffer("class_weights", given, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if self.out_features > 1:
            return super().forward(self.dropout(input))
        with torch.autocast(input.device.type, enabled=False):  # a number needs all its digits
            return self.unit * super().forward(self.dropout(input).float())


class SigmoidHead(LabelHead):
    """A regression head whose output lies between 0 and 1, as a cross-encoder's does."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).sigmoid()


@dataclass(frozen=True)
class Marks:
    """References and outputs as the model would write them, and the rest of an `Assessment`."""

    references: list[str]
    outputs: list[str]
    statistics: dict[str, Array]
    details: dict[str, Any] = field(default_factory=dict)


class Targets(ABC):
    """All that `classify` does one way for classes and another way for numbers."""

    metrics: ClassVar[dict[str, bool]]

    @abstractmethod
    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        """The task's `learned`, from the training labels that are not empty."""

    @abstractmethod
    def placeholders(self, labels: Collection[str]) -> set[str]:
        """Return those of a held-out split's distinct labels that stand for a hidden one.

        Raise a PlaitError if the model knows none of the others.
        """

    @abstractmethod
    def head(self, input_dim: int, dropout: float) -> LabelHead: ...

    @abstractmethod
    def encode(self, label: str) -> list[int]:
        """The label as an example holds it. It is empty if the model could not give this label."""

    @abstractmethod
    def answer(self, outputs: Tensor | None) -> dict[str, Any]:
        """A record's fields, from the head's outputs for one input. None is an empty line."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Array:
        """Return each input's number, or its class's index, from the head's outputs [B, N]."""

    @abstractmethod
    def mark(self, predictions: Array, labels: Sequence[str]) -> Marks:
        """Compare the predictions with the labels. An empty label counts for nothing."""

    @abstractmethod
    def score(self, metric: str, totals: Array) -> float: ...
