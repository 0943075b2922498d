"""Labels that name classes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from torch import Tensor

from plait import PlaitError, notice
from plait_classify import confusion
from plait_classify.spelling import Index, classes_among, listed, quoted
from plait_classify.targets import PLACEHOLDERS, Array, LabelHead, Marks, Targets

Weights = Literal["balanced"] | dict[str, float] | None

PLAUSIBLE_CLASSES = 20
"""Beyond this many, classes that average under two records are taken for a wrong column."""


class Classes(Targets):
    """`names` are the recipe's, or else those learned. There are none while a recipe is checked."""

    metrics = {"accuracy": True, "f1": True}

    def __init__(
        self, given: list[str] | None, weights: Weights, learned: Mapping[str, Any]
    ) -> None:
        self.given, self.weights, self.learned = given, weights, learned
        self.names: list[str] = given or learned.get("labels", [])

    @cached_property
    def index(self) -> Index:
        """Built on first use, since scoring a study's resamples makes thousands of `Classes`."""
        return Index(self.names)

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        spelt = Counter(labels)
        names = self.given or _found_in(spelt)
        index, counts = Index(names), [0] * len(names)
        if strangers := [label for label in spelt if index.find(label) is None]:
            raise PlaitError(
                f"data.train has the label(s) {quoted(strangers)}, but `task.labels` lists "
                f"{quoted(names)}. Add them there, correct the data, or remove `task.labels`."
            )
        _name_respellings(spelt, names)
        for label, count in spelt.items():
            counts[index.find(label) or 0] += count
        if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
            notice(f"No training record has the label(s) {quoted(absent)}.")
        weighted = {"weights": self._weigh(names, counts)} if self.weights else {}
        return {"labels": names} | weighted

    def _weigh(self, names: list[str], counts: list[int]) -> list[float]:
        if not isinstance(self.weights, dict):
            share = sum(counts) / sum(map(bool, counts))
            return [share / count if count else 1.0 for count in counts]
        index = Index(names)
        if strangers := [label for label in self.weights if index.find(label) is None]:
            raise PlaitError(
                f"`task.class_weights` names {quoted(strangers)}, but the classes are "
                f"{quoted(names)}. Correct it."
            )
        given = {index.find(label): weight for label, weight in self.weights.items()}
        return [given.get(number, 1.0) for number in range(len(names))]

    def placeholders(self, labels: Collection[str]) -> set[str]:
        unseen = {label for label in labels if self.index.find(label) is None}
        hidden = {label for label in unseen if label.strip().casefold() in PLACEHOLDERS}
        if len(unseen) == len(labels) and unseen != hidden:
            raise PlaitError(
                f"the data's labels are {quoted(sorted(unseen))}, but the model's are "
                f"{quoted(self.names)}. Check the `label` column, and if it holds numbers, name "
                "them with the format's `classes`."
            )
        return hidden

    def head(self, input_dim: int, dropout: float) -> LabelHead:
        return LabelHead(input_dim, len(self.names) or 2, dropout, self.learned.get("weights"))

    def encode(self, label: str) -> list[int]:
        number = self.index.find(label)
        return [] if number is None else [number]

    def answer(self, outputs: Tensor | None) -> dict[str, Any]:
        if outputs is None:
            return {"output": "", "probability": None, "probabilities": dict.fromkeys(self.names)}
        shares = dict(zip(self.names, outputs.softmax(-1).tolist(), strict=True))
        best = self.names[int(outputs.argmax())]
        return {"output": best, "probability": shares[best], "probabilities": shares}

    def predictions(self, outputs: Tensor) -> Array:
        return outputs.argmax(1).double().numpy()

    def mark(self, predictions: Array, labels: Sequence[str]) -> Marks:
        spelt = Counter(label for label in labels if label.strip())
        unseen = Counter({k: n for k, n in spelt.items() if self.index.find(k) is None})
        if unseen:
            notice(
                f"{unseen.total():,} record(s) have a label that the model has not learned, and "
                f"count as wrong: {quoted(unseen)}."
            )
        _name_respellings(spelt, self.names)
        names = [*self.names, *classes_among(unseen)]
        index = Index(names)
        gold = [index.find(label) if label.strip() else None for label in labels]
        answers = predictions.astype(int).tolist()
        return Marks(
            ["" if number is None else names[number] for number in gold],
            [names[number] for number in answers],
            confusion.statistics(gold, answers, len(names)),
            confusion.details(gold, answers, names),
        )

    def score(self, metric: str, totals: Array) -> float:
        return confusion.accuracy(totals) if metric == "accuracy" else confusion.macro_f1(totals)


def _found_in(spelt: Counter[str]) -> list[str]:
    names = classes_among(spelt)
    if len(names) < 2:
        raise PlaitError(
            f"every training record has the label {quoted(names)}, so there is nothing to tell "
            "apart. Check the `label` column, and any `limit` on a file that is sorted by it."
        )
    if len(names) > max(PLAUSIBLE_CLASSES, spelt.total() / 2):
        raise PlaitError(
            f"{spelt.total():,} training records have {len(names):,} different labels, such as "
            f"{quoted(names[:3])}. Check the `label` column. For numbers, set `task.regression`; "
            "if these are the classes, list them in `task.labels`."
        )
    if len(names) > PLAUSIBLE_CLASSES and all(n.replace(".", "", 1).isdigit() for n in names):
        notice(f"{len(names):,} numbers are taken as classes. For a scale, set `task.regression`.")
    return names


def _name_respellings(spelt: Counter[str], names: list[str]) -> None:
    index = Index(names)
    if changes := [
        f"{label!r} ({count:,}) as {names[number]!r}"
        for label, count in spelt.items()
        if (number := index.find(label)) is not None and label != names[number]
    ]:
        notice(
            f"Labels that differ only in case, spacing or a final .0 are one class: read "
            f"{listed(changes)}. To keep them apart, list each in `task.labels`."
        )
