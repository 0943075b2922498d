"""The options of `classify`."""

from typing import Any

from pydantic import field_validator

from plait.interfaces import Pooling, option
from plait_classify.classes import Weights
from plait_classify.reading import ReadingTask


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
