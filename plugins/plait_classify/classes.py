"""Labels as people type them: `Pos`, `pos` and `pos ` are one class, and so are `1` and `1.0`.
Scores for classes, from 0 to 100. A gold class of None leaves its example out.
Labels that name classes.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import Tensor

from plait import PlaitError, notice
from plait_classify.targets import PLACEHOLDERS, Array, LabelHead, Marks, Targets

MOST_NAMED = 10


def plain(label: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


def classes_among(counts: Counter[str]) -> list[str]:
    """Each class by its commonest spelling, in alphabetical order but with 2 before 10."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[plain(label)].append(" ".join(label.split()))
    ordered = sorted(spellings, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), key))
    return [spellings[key][0] for key in ordered]


class Index:
    """Finds a label among `names`: as it is spelt, or else as the only one that it could mean."""

    def __init__(self, names: Sequence[str]) -> None:
        alike = Counter(map(plain, names))
        self._exact = {name: n for n, name in enumerate(names)}
        self._loose = {plain(name): n for n, name in enumerate(names) if alike[plain(name)] == 1}

    def find(self, label: str) -> int | None:
        exact = self._exact.get(label.strip())
        return self._loose.get(plain(label)) if exact is None else exact


def listed(items: Iterable[str]) -> str:
    """The first few, for a message."""
    every = list(items)
    more = f" and {len(every) - MOST_NAMED:,} more" if len(every) > MOST_NAMED else ""
    return ", ".join(every[:MOST_NAMED]) + more


def quoted(labels: Iterable[str]) -> str:
    return listed(f"{label!r:.60}" for label in labels)


Gold = Sequence[int | None]

MOST_DENSE = 256
"""With more classes than this, only the counts that are not 0 are kept."""


def class_statistics(gold: Gold, answers: Sequence[int], classes: int) -> dict[str, Any]:
    """A row an example. F1's holds each class's hits, then its answers plus its references."""
    from scipy.sparse import csr_array

    references = np.array([-1 if each is None else each for each in gold])
    given = np.array(answers)
    labelled, correct = references >= 0, references == given
    rows = np.concatenate([np.flatnonzero(each) for each in (correct, labelled, labelled)])
    columns = np.concatenate(
        [given[correct], classes + given[labelled], classes + references[labelled]]
    )
    f1 = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(gold), 2 * classes))
    return {
        "accuracy": np.column_stack([correct, labelled]).astype(float),
        "f1": f1 if classes > MOST_DENSE else f1.toarray(),
    }


def accuracy(totals: Array) -> float:
    return float(100 * totals[0] / max(totals[1], 1))


def macro_f1(totals: Array) -> float:
    """The mean over the classes that occur among the references or the answers."""
    hits, mentions = totals.reshape(2, -1)
    occurs = mentions > 0
    return float(200 * (hits[occurs] / mentions[occurs]).sum() / max(occurs.sum(), 1))


def class_details(gold: Gold, answers: Sequence[int], names: Sequence[str]) -> dict[str, Any]:
    """Each class's figures, and the confusion matrix: a row a reference, a column an answer.

    Past `MOST_DENSE` classes, the matrix is `{reference: {answer: count}}`, with no count of 0.
    """
    matrix: dict[str, Counter[str]] = {name: Counter() for name in names}
    predicted: Counter[str] = Counter()
    for right, answer in zip(gold, answers, strict=True):
        if right is not None:
            matrix[names[right]][names[answer]] += 1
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
    if len(names) > MOST_DENSE:
        return {"classes": classes, "confusion": {n: dict(row) for n, row in matrix.items() if row}}
    return {"classes": classes, "confusion": [[row[n] for n in names] for row in matrix.values()]}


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
            class_statistics(gold, answers, len(names)),
            class_details(gold, answers, names),
        )

    def score(self, metric: str, totals: Array) -> float:
        return accuracy(totals) if metric == "accuracy" else macro_f1(totals)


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
