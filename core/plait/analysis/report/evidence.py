"""What a run folder can show. Any of it may be missing."""

import itertools
import json
import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.analysis.attention import explain_prediction, has_attention
from plait.errors import PlaitError
from plait.runs import api
from plait.runs.folder import RunFolder
from plait.runs.formats import LaterFormat
from plait.runs.outcome import Outcome
from plait.runs.run import Run

Points = list[tuple[float, float]]
Record = dict[str, Any]

FRESH_SAMPLES = 8


class Evidence:
    """`problems` collects the reasons for whatever could not be had."""

    def __init__(self, path: Path, run: Run | None = None) -> None:
        self.folder = RunFolder(path)
        self.problems: list[str] = []
        if run is not None:
            self.run = run

    @cached_property
    def run(self) -> Run | None:
        try:
            return api.load(self.folder.path)
        except LaterFormat:  # its own report is better than any that could be written here
            raise
        except PlaitError as error:
            self.problems.append(f"The model could not be loaded: {error}")
            return None

    @cached_property
    def journal(self) -> list[Record]:
        records = []
        with suppress(FileNotFoundError):
            for line in self.folder.metrics_file.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can cut the last line short
                    records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "step" in record]

    def curve(self, event: str, name: str) -> Points:
        return [
            (record["step"], value)
            for record in self.journal
            if record.get("event") == event
            and isinstance(value := record.get(name), int | float)
            and math.isfinite(value)
        ]

    def outcome(self, split: str) -> Outcome | None:
        file = self.folder.outcome_file(split)
        try:
            return Outcome.read(file) if file.is_file() else None
        except PlaitError as error:
            self.problems.append(str(error))
            return None

    def fresh_records(self) -> list[Record]:
        """Answers to the first validation examples, for a run that has none stored."""
        if self.run is None:
            return []
        if not ((data := self.run.recipe.options.data).train or data.valid):
            return []
        try:
            rows = list(itertools.islice(self.run._split("valid"), FRESH_SAMPLES))
            with self.run._scoring():
                return self.run.task.assess(self.run, rows).records
        except PlaitError as error:
            self.problems.append(f"There are no stored outputs, and none could be made: {error}")
            return []

    def explanation(self, text: str | None) -> Record | None:
        if self.run is None or not text:
            return None
        try:
            return explain_prediction(self.run, text)
        except PlaitError as error:
            if has_attention(self.run):
                self.problems.append(f"No attention is drawn: {error}")
            return None
