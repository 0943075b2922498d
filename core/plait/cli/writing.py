"""Where `plait predict` puts its answers: standard output, a text file, a table or an array."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from plait.cli import tables
from plait.files import atomic
from plait.interfaces import Task

Answers = Iterable[tuple[list[str], dict[str, Any]]]
"""Each input's cells, with its record."""


@contextmanager
def printing_to(out: Path | None, encoding: str = "utf-8") -> Iterator[None]:
    """What is printed meanwhile goes to `out`, which is written whole or not at all."""
    if out is None:
        yield
        return
    with (
        atomic(out) as partial,
        partial.open("w", encoding=encoding, newline="") as file,
        redirect_stdout(file),
    ):
        yield
    print(f"Wrote {out}.", file=sys.stderr)


def write_table(task: Task, table: tables.Table, answers: Answers, out: Path | None) -> None:
    """In the input's own dialect, unless `out` has another format's suffix."""
    writer, kind = table.format, tables.format_of(out)
    if kind and type(writer) is not kind:
        writer = tables.build(kind, task.inputs, {"path": str(out)})
    assert writer is not None
    for cells in tables.answered(task, table.header, answers):
        print(writer.spell(cells))


def write_array(task: Task, answers: Answers, out: Path) -> None:
    found = [task.vectors(record).astype(np.float32) for _, record in answers]
    array = np.concatenate([each for each in found if len(each)] or [np.empty((0, 0), np.float32)])
    with atomic(out) as partial, partial.open("wb") as file:
        np.save(file, array)
    print(f"Wrote {out}: {len(array):,} rows of {array.shape[1]:,}.", file=sys.stderr)
