"""Writes a run in another tool's format."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from plait.data.lines import COMPRESSION_SUFFIXES
from plait.errors import PlaitError
from plait.files import PARTIAL, atomic
from plait.interfaces import Exporter
from plait.registry.catalog import registry
from plait.runs import changes, weights

if TYPE_CHECKING:
    from plait.runs.run import Run


def export(run: "Run", to: str, path: Path) -> None:
    exporter = Exporter.build(registry().find("exporter", to).Options())
    _refuse_taken(path)
    changes.adopt(run)  # an exporter may describe the model by its recipe
    weights.refuse_nan(weights.weights_of(run.model))
    with (
        atomic(path) as partial,
        tempfile.TemporaryDirectory(PARTIAL, f".{path.name}.", path.parent) as scratch,
    ):
        written = Path(scratch, path.name)
        with _plainly(run):
            exporter.write(run, written)
        if path.suffix.lower() in COMPRESSION_SUFFIXES and written.is_file():
            written = _compressed(written)
        written.replace(partial)
        _refuse_taken(path)  # an export can take minutes


def _compressed(file: Path) -> Path:
    """Return a copy of the file that is compressed as its suffix says."""
    from xopen import xopen

    copy = file.with_name(f"compressed-{file.name.lower()}")
    with file.open("rb") as plain, xopen(copy, "wb", threads=0) as packed:
        shutil.copyfileobj(plain, packed)
    return copy


def _refuse_taken(path: Path) -> None:
    """Only an empty folder may be replaced, and not the one that the user's shell stands in."""
    vacant = path.is_dir() and not any(path.glob("*")) and not path.samefile(".")
    if path.is_symlink() or (path.exists() and not vacant):
        raise PlaitError(
            "exists already, and is left alone. Name another, or delete it.", file=path
        )


@contextmanager
def _plainly(run: "Run") -> Iterator[None]:
    """The model with no dropout and in float32, whatever the recipe's `precision`."""
    was_training = run.model.training
    run.model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        run.model.train(was_training)
