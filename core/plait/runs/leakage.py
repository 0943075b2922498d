"""Finds held-out examples that are also in the training split."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from plait.data.entries import Facts, entry
from plait.data.split import Split
from plait.errors import PlaitError
from plait.interfaces import Row

if TYPE_CHECKING:
    from plait.runs.run import Run

COPY = 0.9
"""Two splits count as the same data once this share of either is in the other."""
FEW = 10
"""A test split may well contain the whole of a training split with fewer records than this."""


def overlap(run: "Run", split: str) -> dict[str, int]:
    """Return the score `overlap`: the split's examples whose input the model was trained on.

    It is left out where it is 0, and where the training data is no longer at hand.
    """
    count = _shared(run, split).get("held_out")
    return {"overlap": count} if count else {}


def refuse_copy_of_train(run: "Run") -> None:
    """Raise if the test split is the training split, a sample of it, or a file that contains it."""
    shared = _shared(run, "test")
    if shared and shared["share"] >= COPY:
        with run.recipe._locating():
            raise run.recipe.options.data.refuse(
                "test",
                f"{shared['held_out']:,} of its {len(run._split('test')):,} records are also in "
                "data.train, so its scores would measure memorisation. Give a file that the model "
                "does not learn from, or hold records out with `data.split.test`. To score the "
                "training data, use `plait evaluate --split train`.",
            )


def _shared(run: "Run", name: str) -> Facts:
    if name == "train" or run.task.standalone or "train" not in run._trained_on:
        return {}
    try:
        train = run._split("train")
    except PlaitError:  # a run can be scored after its training data is gone
        return {}
    if train.fingerprint != run._trained_on["train"]:
        return {}
    held_out, fields = run._split(name), run.task.inputs

    def count(_: Path) -> Facts:
        return _compare(train, held_out, fields)

    return entry("overlap", [train.fingerprint, held_out.fingerprint, fields], count)[1]


def _compare(train: Split, held_out: Split, fields: tuple[str, ...]) -> Facts:
    """Only the held-out inputs are kept in memory, since the training split may be far larger."""
    inputs = Counter(filter(None, (input_hash(row, fields) for row in held_out)))
    matches = Counter(key for row in train if (key := input_hash(row, fields)) in inputs)
    count = sum(inputs[key] for key in matches)
    share = max(count / max(inputs.total(), 1), matches.total() / max(len(train), FEW))
    return {"held_out": count, "share": share}


def input_hash(row: Row, fields: tuple[str, ...]) -> int:
    """Hash a row's input, ignoring case and spacing. An empty input gives 0."""
    texts = tuple(" ".join(row[field].casefold().split()) for field in fields)
    return hash(texts) if any(texts) else 0
