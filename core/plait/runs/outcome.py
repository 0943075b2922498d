"""A finished run's answers on one split, kept for reports and comparisons."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plait.errors import PlaitError
from plait.files import write_text
from plait.interfaces.task import Statistics


@dataclass(frozen=True)
class Outcome:
    records: list[dict[str, Any]]
    """Each example's `input`, `reference` and `output`."""
    statistics: Mapping[str, Statistics]
    """For each of the task's metrics, a row an example. `Task.score` takes any sum of rows."""
    seconds: float
    """The time that answering and scoring took."""
    groups: list[str] | None = None
    """Each example's group, if the task gave them."""

    def write(self, file: Path) -> None:
        statistics = {name: _to_json(rows) for name, rows in self.statistics.items()}
        stored = {"seconds": self.seconds, "records": self.records, "statistics": statistics}
        grouped = {} if self.groups is None else {"groups": self.groups}
        write_text(file, json.dumps(stored | grouped, ensure_ascii=False))

    @classmethod
    def read(cls, file: Path) -> "Outcome":
        try:
            stored = json.loads(file.read_bytes())
            statistics = {name: _from_json(rows) for name, rows in stored["statistics"].items()}
            return cls(stored["records"], statistics, stored["seconds"], stored.get("groups"))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise PlaitError(
                "is missing or damaged. Delete it, then run the training command again.", file=file
            ) from error


def _to_json(rows: Statistics) -> Any:
    """A dense array is a list of rows. A sparse one lists its entries that are not 0."""
    if isinstance(rows, np.ndarray):
        return rows.tolist()
    entries = rows.tocoo()
    return {
        "shape": list(map(int, entries.shape)),
        "rows": entries.row.tolist(),
        "columns": entries.col.tolist(),
        "values": entries.data.tolist(),
    }


def _from_json(stored: Any) -> Statistics:
    if not isinstance(stored, dict):
        return np.array(stored, float)
    from scipy.sparse import csr_array

    places = stored["rows"], stored["columns"]
    return csr_array((stored["values"], places), shape=tuple(stored["shape"]), dtype=float)
