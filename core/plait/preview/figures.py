"""What is counted in a split's records."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.data.entries import chunks
from plait.data.split import Split
from plait.interfaces import Task, Tokenizer
from plait.interfaces.vocabulary import Unknown
from plait.runs.leakage import input_hash
from plait.runs.run import Run

SAMPLED = 100_000
"""Of a larger split, at most this many records are tokenised, at even steps."""
COMMONEST = 5


def text(run: Run, split: Split) -> dict[str, dict[str, Any]]:
    """By side, the tokens in a record before any is cut or dropped, and those that are unknown."""
    sides: dict[str, _Side] = {}
    for rows in chunks(islice(split, 0, None, math.ceil(len(split) / SAMPLED))):
        texts = [run.task.texts(row) for row in rows]
        for name, tokenizer in run.tokenizers.items():
            if own := [each[name] for each in texts if name in each]:
                sides.setdefault(name, _Side(tokenizer)).add(own)
    return {name: side.figures() for name, side in sides.items()}


def labels(task: Task, split: Split) -> dict[str, int]:
    """As they are spelt in the file, the commonest first."""
    return dict(Counter(label for row in split for label in task.labels_in(row)).most_common())


def hashes(split: Split, fields: tuple[str, ...]) -> NDArray[np.int64]:
    """One for each record whose `fields` are not empty. Case and spacing do not count."""
    return np.fromiter(filter(None, (input_hash(row, fields) for row in split)), np.int64)


def repeats(own: NDArray[np.int64], train: NDArray[np.int64] | None) -> dict[str, int | None]:
    """How many records have the input of an earlier one, and how many that of one in `train`."""
    return {
        "repeated": len(own) - len(np.unique(own)),
        "in_train": None if train is None else int(np.isin(own, train).sum()),
    }


class _Side:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.lengths: list[int] = []
        self.unknown = 0
        self.words: Counter[str] = Counter()

    def add(self, texts: Sequence[str]) -> None:
        unk = self.tokenizer.vocabulary.unk
        for ids in self.tokenizer.encode(texts):
            self.lengths.append(len(ids))
            self._add_unknown([id_ for id_ in ids if id_ == unk])

    def _add_unknown(self, ids: Iterable[int]) -> None:
        for id_ in ids:
            self.unknown += 1
            if isinstance(id_, Unknown):
                self.words[id_.text] += 1

    def figures(self) -> dict[str, Any]:
        lengths = np.quantile(self.lengths, [0, 0.5, 0.95, 1], method="inverted_cdf").tolist()
        return {
            "measured": len(self.lengths),
            "lengths": dict(zip(("min", "median", "p95", "max"), map(int, lengths), strict=True)),
            "unknown_rate": self.unknown / max(sum(self.lengths), 1),
            "unknown_words": dict(self.words.most_common(COMMONEST)),
        }
