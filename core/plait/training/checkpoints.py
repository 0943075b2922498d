"""A run's checkpoints. Each holds all that resuming needs, and the two newest are kept."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from plait.errors import PlaitError
from plait.files import remove
from plait.messages import notice
from plait.runs import weights
from plait.runs.formats import LaterFormat

KEPT = 2


def save(folder: Path, step: int, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    weights.write(folder / f"step-{step:09d}.safetensors", tensors, notes)
    for old in _newest_first(folder)[KEPT:]:
        remove(old)


def load(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """Return the tensors and notes of the newest checkpoint that is not damaged, if any."""
    for file in _newest_first(folder):
        try:
            tensors, notes = weights.read(file)
            # The checksum of format 1 does not cover the notes.
            if "progress" not in notes or notes["progress"].get("step") == _step(file):
                return tensors, notes
        except LaterFormat:
            raise
        except PlaitError:
            pass
        notice(f"{file} is damaged, so training goes back to what was saved before it.")
        file.replace(file.with_suffix(".damaged"))
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), key=_step, reverse=True)


def _step(file: Path) -> int:
    """In format 1, word vectors had one checkpoint, `step-latest`."""
    number = file.stem.removeprefix("step-")
    return int(number) if number.isdecimal() else 0
