"""Class labels: matching their spellings, weighting them and scoring predictions."""

import re
import unicodedata
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from plait import PlaitError, notice
from plait_classify.calibration import calibration_error, calibration_statistics, fit_temperature
from plait_classify.separators import find_combinations
from plait_classify.targets import PLACEHOLDERS, Array, Calibration, Comparison, LabelHead, Targets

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


def class_scores(
    names: Sequence[str], counts: Iterable[tuple[int, int, int]]
) -> dict[str, dict[str, float]]:
    """Return each class's metrics, given its true positives, predictions and references."""
    return {
        name: {
            "precision": 100 * hits / max(answered, 1),
            "recall": 100 * hits / max(support, 1),
            "f1": 200 * hits / max(answered + support, 1),
            "support": support,
        }
        for name, (hits, answered, support) in zip(names, counts, strict=True)
    }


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
    classes = class_scores(names, counts)
    if len(names) > MAX_DENSE_CLASSES:
        return {"classes": classes, "confusion": {n: dict(row) for n, row in matrix.items() if row}}
    return {"classes": classes, "confusion": [[row[n] for n in names] for row in matrix.values()]}


Weights = Literal["balanced"] | dict[str, float] | None

PLAUSIBLE_CLASSES = 20
"""More classes than this, with under two records each on average, suggest a wrong column."""
MAX_KEPT, KEPT_OF_MANY = 100, 10
"""A scored record keeps the probabilities of up to 100 classes, or of the likeliest 10 of more."""


class Named(Targets):
    """Targets that are names with probabilities.

    `names` come from the recipe or the training data. They are empty while a recipe is validated.
    The calibration's `scale` and `offset` turn the head's logit z into scale · z + offset.
    """

    def __init__(
        self,
        given: list[str] | None,
        weights: Weights,
        learned: Mapping[str, Any],
        calibration: Calibration,
    ) -> None:
        self.given, self.weights, self.learned = given, weights, learned
        self.calibration = calibration
        self.names: list[str] = given or learned.get("labels", [])

    @cached_property
    def index(self) -> LabelIndex:
        """Build the index lazily, since a study's bootstrap creates thousands of targets."""
        return LabelIndex(self.names)

    @property
    def kept(self) -> int:
        return len(self.names) if len(self.names) <= MAX_KEPT else KEPT_OF_MANY

    def _learn_names(self, written: Counter[str], records: int) -> dict[str, Any]:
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
        self.names, self.index = names, index
        if isinstance(self.weights, dict):
            given = self._by_id(self.weights, "class_weights")
            return {"labels": names, "weights": [given.get(n, 1.0) for n in range(len(names))]}
        weighted = {"weights": self._balanced(counts, records)} if self.weights else {}
        return {"labels": names} | weighted

    @abstractmethod
    def _balanced(self, counts: list[int], records: int) -> list[float]:
        """Return the weights that `class_weights: balanced` stands for."""

    def _by_id(self, values: Mapping[str, float], option: str) -> dict[int, float]:
        if unknown := [label for label in values if self.index.find(label) is None]:
            raise PlaitError(
                f"`task.{option}` names {quoted(unknown)}, but the classes are "
                f"{quoted(self.names)}. Use those names."
            )
        return {self.index.find(label) or 0: value for label, value in values.items()}

    def placeholders(self, labels: Counter[str]) -> set[str]:
        unseen = {label for label in labels if self.index.find(label) is None}
        hidden = {label for label in unseen if label.strip().casefold() in PLACEHOLDERS}
        if len(unseen) == len(labels) and unseen != hidden:
            raise PlaitError(
                f"the data's labels are {quoted(sorted(unseen))}, but the model's are "
                f"{quoted(self.names)}. Check the `label` column, and if it holds numbers, name "
                "them with the format's `classes`."
            )
        return hidden

    def _unseen(self, written: Counter[str]) -> Counter[str]:
        """Return the labels of a split that the model lacks, and report any that are misspelled."""
        unseen = Counter({k: n for k, n in written.items() if self.index.find(k) is None})
        if unseen:
            notice(
                f"{unseen.total():,} record(s) have a label that the model has not learned, and "
                f"count as wrong: {quoted(unseen)}."
            )
        _report_merged_labels(written, self.names)
        return unseen

    def _rounded(self, ids: Iterable[int], probabilities: Array) -> dict[str, float]:
        shares = probabilities.astype(float).round(7).tolist()
        return {self.names[number]: share for number, share in zip(ids, shares, strict=True)}

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def logits(self, probabilities: Tensor) -> Tensor:
        """Return logits that give these probabilities."""

    def tensors(self, outputs: Tensor) -> dict[str, Tensor]:
        logits = self.calibrated(outputs)
        return {"logits": logits, "probabilities": self.probabilities(logits)}

    def scaled(self, outputs: Tensor) -> Tensor:
        """Multiply [..., classes] by the calibration's scale."""
        if (scale := self.calibration.get("scale")) is None:
            return outputs
        return outputs * outputs.new_tensor(scale)

    def calibrated(self, outputs: Tensor) -> Tensor:
        offset, scaled = self.calibration.get("offset"), self.scaled(outputs)
        return scaled if offset is None else scaled + scaled.new_tensor(offset)

    @abstractmethod
    def calibrate(self, outputs: Tensor, labels: Sequence[str]) -> Calibration:
        """Fit the calibration to the head's outputs on labelled validation records."""


class Classes(Named):
    """One class for each text."""

    metrics = {"accuracy": True, "f1": True, "calibration_error": False}

    def labels_in(self, label: str) -> list[str]:
        return [label]

    def learn(self, labels: Iterable[str]) -> dict[str, Any]:
        written = Counter(labels)
        return self._learn_names(written, written.total())

    def _balanced(self, counts: list[int], records: int) -> list[float]:
        return [records / sum(map(bool, counts)) / count if count else 1.0 for count in counts]

    def head(self, input_dim: int, dropout: float) -> LabelHead:
        return LabelHead(input_dim, len(self.names) or 2, dropout, self.learned.get("weights"))

    def encode(self, label: str) -> list[int]:
        number = self.index.find(label)
        return [] if number is None else [number]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp(min=1e-30).log()

    def answers(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [
            {
                "output": self.names[best],
                "probability": shares[best],
                "probabilities": dict(zip(self.names, shares, strict=True)),
            }
            for best, shares in zip(
                outputs.argmax(1).tolist(), self.probabilities(outputs).tolist(), strict=True
            )
        ]

    def no_answer(self) -> dict[str, Any]:
        return {"output": "", "probability": None, "probabilities": dict.fromkeys(self.names)}

    def cells(self, record: Mapping[str, Any]) -> dict[str, str]:
        return {"probability": f"{record['probability']:.4f}" if record["output"] else ""}

    def calibrate(self, outputs: Tensor, labels: Sequence[str]) -> Calibration:
        gold = np.array([self.encode(label)[0] for label in labels])
        temperature = fit_temperature(outputs.double().numpy(), gold)
        return {} if temperature == 1 else {"scale": 1 / temperature}

    def predictions(self, outputs: Tensor) -> Array:
        """Return ids and their probabilities [B, 2, K]: the best class's, then those to keep."""
        kept = outputs.topk(self.kept).indices.sort().values
        ids = torch.cat([outputs.argmax(1, keepdim=True), kept], dim=1)
        return torch.stack([ids, self.probabilities(outputs).gather(1, ids)], dim=1).numpy()

    def compare(self, predictions: Array, labels: Sequence[str]) -> Comparison:
        unseen = self._unseen(Counter(label for label in labels if label.strip()))
        names = [*self.names, *class_names(unseen)]
        index = LabelIndex(names)
        gold = [index.find(label) if label.strip() else None for label in labels]
        ids, shares = predictions[:, 0].astype(int), predictions[:, 1]
        best = ids[:, 0].tolist()
        records = [
            {
                "reference": "" if reference is None else names[reference],
                "output": names[own[0]],
                "probability": round(float(probabilities[0]), 7),
                "probabilities": self._rounded(own[1:], probabilities[1:]),
            }
            for reference, own, probabilities in zip(gold, ids.tolist(), shares, strict=True)
        ]
        statistics = class_statistics(gold, best, len(names))
        correct, labelled = statistics["accuracy"].T.astype(bool)
        statistics["calibration_error"] = calibration_statistics(
            len(gold), np.flatnonzero(labelled), shares[labelled, 0], correct[labelled]
        )
        return Comparison(records, statistics, class_details(gold, best, names))

    def score(self, metric: str, totals: Array) -> float:
        scorers = {"accuracy": accuracy, "f1": macro_f1, "calibration_error": calibration_error}
        return scorers[metric](totals)


def check_not_combined(labels: Collection[str]) -> None:
    """Refuse classes that are plainly combinations of labels, and report any that may be."""
    if (evidence := find_combinations(labels, normalize_label)) is None:
        return
    advice = (
        "To predict several labels for a text, set `task.multi_label: true`. If each is one "
        "class, set `task.combined_classes: true`."
    )
    if evidence.certain:
        raise PlaitError(
            f"data.train has labels such as {evidence.example!r:.60} that combine several. {advice}"
        )
    notice(f"Labels such as {evidence.example!r:.60} are each read as one class. {advice}")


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
            "for several labels a text, `task.multi_label` and `task.separator`; if these are the "
            "classes, list them in `task.labels`."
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
