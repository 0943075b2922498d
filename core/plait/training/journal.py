"""metrics.jsonl: one JSON object for each training report and each validation."""

import json
import math
from pathlib import Path

from plait.errors import PlaitError
from plait.interfaces import Event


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
