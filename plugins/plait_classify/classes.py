"""Class labels: matching their spellings, weighting them and scoring predictions."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import Tensor

from plait import PlaitError, notice
from plait_classify.targets import PLACEHOLDERS, Array, Comparison, LabelHead, Targets

MAX_LISTED = 10


def normalize_label(label: str) -> str:
    """Fold case, spacing and a final `.0`, so that `Pos ` equals `pos`, and `1.0` equals `1`."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


def class_names(counts: Counter[str]) -> list[str]:
    """Return each class's most frequent spelling, in natural order: 2 comes before 10."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[normalize_label(label)].append(" ".join(label.split()))
    ordered = sorted(spellings, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), key))
    return [spellings[key][0] for key in ordered]


class LabelIndex:
    """Maps a label to its class id: by exact match, or else by an unambiguous normalized match."""

    def __init__(self, names: Sequence[str]) -> None:
        counts = Counter(map(normalize_label, names))
        self._exact = {name: n for n, name in enumerate(names)}
        self._normalized = {
            normalize_label(name): n
            for n, name in enumerate(names)
            if counts[normalize_label(name)] == 1
        }

    def find(self, label: str) -> int | None:
        exact = self._exact.get(label.strip())
        return self._normalized.get(normalize_label(label)) if exact is None else exact


def listed(items: Iterable[str]) -> str:
    """Join the first few items, for use in a message."""
    every = list(items)
    more = f" and {len(every) - MAX_LISTED:,} more" if len(every) > MAX_LISTED else ""
    return ", ".join(every[:MAX_LISTED]) + more


def quoted(labels: Iterable[str]) -> str:
    return listed(f"{label!r:.60}" for label in labels)


Gold = Sequence[int | None]
"""The reference class of each example. An example with None is not scored."""

MAX_DENSE_CLASSES = 256
"""With more classes than this, F1 counts and the confusion matrix are stored sparsely."""


def class_statistics(gold: Gold, predicted_ids: Sequence[int], classes: int) -> dict[str, Any]:
    """Return per-example counts for accuracy and F1.

    A row for F1 holds each class's true positives, then its predictions plus its references.
    """
    from scipy.sparse import csr_array

    references = np.array([-1 if each is None else each for each in gold])
    given = np.array(predicted_ids)
    labelled, correct = references >= 0, references == given
    rows = np.concatenate([np.flatnonzero(each) for each in (correct, labelled, labelled)])
    columns = np.concatenate(
        [given[correct], classes + given[labelled], classes + references[labelled]]
    )
    f1 = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(gold), 2 * classes))
    return {
        "accuracy": np.column_stack([correct, labelled]).astype(float),
        "f1": f1 if classes > MAX_DENSE_CLASSES else f1.toarray(),
    }


def accuracy(totals: Array) -> float:
    return float(100 * totals[0] / max(totals[1], 1))


def macro_f1(totals: Array) -> float:
    """Return the mean F1, from 0 to 100, of the classes among the references or predictions."""
    hits, mentions = totals.reshape(2, -1)
    occurs = mentions > 0
    return float(200 * (hits[occurs] / mentions[occurs]).sum() / max(occurs.sum(), 1))


def class_details(gold: Gold, predicted_ids: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Return per-class metrics and the confusion matrix, whose rows are the references.

    Above `MAX_DENSE_CLASSES`, the matrix is `{reference: {prediction: count}}`, without zeros.
    """
    matrix: dict[str, Counter[str]] = {name: Counter() for name in names}
    predicted: Counter[str] = Counter()
    for reference, answer in zip(gold, predicted_ids, strict=True):
        if reference is not None:
            matrix[names[reference]][names[answer]] += 1
            predicted[names[answer]] += 1
    counts = [(row[name], predicted[name], row.total()) for name, row in matrix.items()]
    classes = {
        name: {
            "precision": 100 * hits / max(answered, 1),
            "recall": 100 * hits / max(support, 1),
            "f1": 200 * hits / max(answered + support, 1),
            "support": support,
        }
        for name, (hits, answered, support) in zip(names, counts, strict=True)
    }
    if len(names) > MAX_DENSE_CLASSES:
        return {"classes": classes, "confusion": {n: dict(row) for n, row in matrix.items() if row}}
    return {"classes": classes, "confusion": [[row[n] for n in names] for row in matrix.values()]}


Weights = Literal["balanced"] | dict[str, float] | None

PLAUSIBLE_CLASSES = 20
"""More classes than this, with under two records each on average, suggest a wrong column."""


class Classes(Targets):
    """Classification targets.

    `names` come from the recipe or the training data. They are empty while a recipe is validated.
    """

    metrics = {"accuracy": True, "f1": True}

    def __init__(
        self, given: list[str] | None, weights: Weights, learned: Mapping[str, Any]
    ) -> None:
        self.given, self.weights, self.learned = given, weights, learned
        self.names: list[str] = given or learned.get("labels", [])

    @cached_property
    def index(self) -> LabelIndex:
        """Build the index lazily, since a study's bootstrap creates thousands of `Classes`."""
        return LabelIndex(self.names)

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        written = Counter(labels)
        names = self.given or _infer_classes(written)
        index, counts = LabelIndex(names), [0] * len(names)
        if unknown := [label for label in written if index.find(label) is None]:
            raise PlaitError(
                f"data.train has the label(s) {quoted(unknown)}, but `task.labels` lists "
                f"{quoted(names)}. Add them there, correct the data, or remove `task.labels`."
            )
        _report_merged_labels(written, names)
        for label, count in written.items():
            counts[index.find(label) or 0] += count
        if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
            notice(f"No training record has the label(s) {quoted(absent)}.")
        weighted = {"weights": self._class_weights(names, counts)} if self.weights else {}
        return {"labels": names} | weighted

    def _class_weights(self, names: list[str], counts: list[int]) -> list[float]:
        if not isinstance(self.weights, dict):
            mean_count = sum(counts) / sum(map(bool, counts))
            return [mean_count / count if count else 1.0 for count in counts]
        index = LabelIndex(names)
        if unknown := [label for label in self.weights if index.find(label) is None]:
            raise PlaitError(
                f"`task.class_weights` names {quoted(unknown)}, but the classes are "
                f"{quoted(names)}. Use those names."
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

    def compare(self, predictions: Array, labels: Sequence[str]) -> Comparison:
        written = Counter(label for label in labels if label.strip())
        unseen = Counter({k: n for k, n in written.items() if self.index.find(k) is None})
        if unseen:
            notice(
                f"{unseen.total():,} record(s) have a label that the model has not learned, and "
                f"count as wrong: {quoted(unseen)}."
            )
        _report_merged_labels(written, self.names)
        names = [*self.names, *class_names(unseen)]
        index = LabelIndex(names)
        gold = [index.find(label) if label.strip() else None for label in labels]
        predicted_ids = predictions.astype(int).tolist()
        return Comparison(
            ["" if number is None else names[number] for number in gold],
            [names[number] for number in predicted_ids],
            class_statistics(gold, predicted_ids, len(names)),
            class_details(gold, predicted_ids, names),
        )

    def score(self, metric: str, totals: Array) -> float:
        return accuracy(totals) if metric == "accuracy" else macro_f1(totals)


def _infer_classes(written: Counter[str]) -> list[str]:
    names = class_names(written)
    if len(names) < 2:
        raise PlaitError(
            f"every training record has the label {quoted(names)}, but classification needs at "
            "least two. Check the `label` column, and any `limit` on a file that is sorted by "
            "label."
        )
    if len(names) > max(PLAUSIBLE_CLASSES, written.total() / 2):
        raise PlaitError(
            f"{written.total():,} training records have {len(names):,} different labels, such as "
            f"{quoted(names[:3])}. Check the `label` column. For numbers, set `task.regression`; "
            "if these are the classes, list them in `task.labels`."
        )
    if len(names) > PLAUSIBLE_CLASSES and all(n.replace(".", "", 1).isdigit() for n in names):
        notice(
            f"{len(names):,} different numbers are treated as classes. To predict a continuous "
            "value, set `task.regression`."
        )
    return names


def _report_merged_labels(written: Counter[str], names: list[str]) -> None:
    index = LabelIndex(names)
    if changes := [
        f"{label!r} ({count:,}) as {names[number]!r}"
        for label, count in written.items()
        if (number := index.find(label)) is not None and label != names[number]
    ]:
        notice(
            f"Labels that differ only in case, spacing or a final .0 are one class: read "
            f"{listed(changes)}. To keep them apart, list each in `task.labels`."
        )
