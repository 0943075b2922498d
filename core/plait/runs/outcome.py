"""A finished run's answers on one split, kept for reports and comparisons."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitError
from plait.files import write_text


@dataclass(frozen=True)
class Outcome:
    records: list[dict[str, Any]]
    """Each example's `input`, `reference` and `output`."""
    statistics: dict[str, NDArray[np.float64]]
    """For each of the task's metrics, a row an example. `Task.score` takes any sum of rows."""
    seconds: float
    """The time that answering and scoring took."""

    def write(self, file: Path) -> None:
        statistics = {name: rows.tolist() for name, rows in self.statistics.items()}
        stored = {"seconds": self.seconds, "records": self.records, "statistics": statistics}
        write_text(file, json.dumps(stored, ensure_ascii=False))

    @classmethod
    def read(cls, file: Path) -> "Outcome":
        try:
            stored = json.loads(file.read_bytes())
            statistics = {
                name: np.array(rows, float) for name, rows in stored["statistics"].items()
            }
            return cls(stored["records"], statistics, stored["seconds"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise PlaitError(
                "is missing or damaged. Delete it, then run the training command again.", file=file
            ) from error
