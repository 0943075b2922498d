"""What the sets of questions about words share."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import PlaitError, notice
from plait.data import read_lines, uncompressed_name
from plait.interfaces import Assessment
from plait_vectors.tasks.space import Space

UNCOVERED = "(a word is unknown)"
SEPARATORS = "\t;,"


@dataclass(frozen=True)
class Answers:
    records: list[dict[str, Any]]
    statistics: NDArray[np.float64]
    """A row a question. It starts with 1 if the question was answered, and is all 0 if not."""
    details: dict[str, float] = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)
    """What each question shares with others. If empty, its input."""


def name_of(file: str) -> str:
    return PurePath(uncompressed_name(file)).stem


def available(files: Sequence[str], key: str) -> bool:
    """A shipped set that cannot be downloaded costs its score, and not the run."""
    try:
        for file in files:
            if file.startswith("corpus:"):
                next(read_lines(file))
    except PlaitError as error:
        notice(f"{error} Until then it gives no score. `{key}=[]` does without.")
        return False
    return True


def lines(file: str) -> Iterator[tuple[int, str]]:
    """With their numbers, and without comments or blanks."""
    for number, line in enumerate(read_lines(file), 1):
        if line.strip().strip(SEPARATORS) and not line.lstrip().startswith("#"):
            yield number, line.strip()


def cells_of(line: str, count: int) -> list[str]:
    """Split at whichever separator makes `count` cells that are not empty, or else at spaces."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if len(cells := [cell.strip() for cell in row if cell.strip()]) == count:
                return cells
    return line.split()


def caseless_rows(space: Space, limit: int | None = None) -> dict[str, int]:
    """Each word in lower case, with the row of its commonest spelling."""
    return {word.lower(): row for row, word in reversed(list(enumerate(space.words[:limit])))}


def assessment(answers: dict[str, Answers]) -> Assessment:
    """Every metric has a row for every question, which is 0 for those of the others."""
    records = [record for each in answers.values() for record in each.records]
    statistics, start = {}, 0
    details: dict[str, Any] = {"examples": len(records)}
    for name, own in answers.items():
        rest = len(records) - start - len(own.records)
        statistics[name] = np.pad(own.statistics, ((start, rest), (0, 0)))
        start += len(own.records)
        details |= own.details | {f"{name}_coverage": 100 * float(own.statistics[:, 0].mean())}
    groups = [
        group
        for own in answers.values()
        for group in own.groups or [record["input"] for record in own.records]
    ]
    return Assessment(records, statistics, details=details, groups=groups)
