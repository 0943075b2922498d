"""metrics.jsonl: one JSON object for each training report and each validation."""

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from plait.errors import PlaitError
from plait.interfaces import Event
from plait.runs.folder import RunFolder
from plait.terminal import console
from plait.training.display import describe

if TYPE_CHECKING:
    from plait.runs.run import Run


class Journal:
    def __init__(self, file: Path, size: int) -> None:
        """Keeps the first `size` bytes: what came after the checkpoint will happen again."""
        self.file = file
        with file.open("ab") as opened:
            self.size = opened.truncate(min(size, opened.tell()))

    def write(self, event: Event) -> None:
        values = {
            name: value if math.isfinite(value) else None for name, value in event.values.items()
        }
        place = {
            "step": event.step,
            "epoch": round(event.epoch, 4),
            "seconds": round(event.seconds, 2),
        }
        try:
            with self.file.open("ab") as opened:
                self.size += opened.write(
                    f"{json.dumps({'event': event.name} | place | values)}\n".encode()
                )
        except OSError as error:
            raise PlaitError(
                f"could not be written ({error.strerror}). Free some space, then run the same "
                "command again.",
                file=self.file,
            ) from error


def record(run: "Run", event: Event) -> None:
    """For a trainer that reports seldom, and does not resume."""
    assert run.folder is not None
    kept = 0 if event.name == "start" else sys.maxsize
    journal = Journal(RunFolder(run.folder).metrics_file, kept)
    if event.name in ("train", "valid"):
        journal.write(event)
        console().print(describe(event))
