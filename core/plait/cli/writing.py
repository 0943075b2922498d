"""Where `plait predict` puts its answers: standard output, a text file, a table or an array."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from plait.cli import tables
from plait.files import atomic, output_path
from plait.interfaces import Task

Answers = Iterable[tuple[list[str], dict[str, Any]]]
"""Each input's cells, with its record."""


@contextmanager
def printing_to(out: Path | None) -> Iterator[None]:
    """What is printed meanwhile goes to `out`, which is written whole or not at all."""
    if out is None:
        yield
        return
    with (
        atomic(output_path(out)) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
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
    rows = tables.answered(task, table.header, answers)
    if out is None:
        for cells in rows:
            print(writer.spell(cells))
        return
    with atomic(output_path(out)) as partial:
        writer.save(rows, partial, table.encoding)
    print(f"Wrote {out}.", file=sys.stderr)


def write_array(task: Task, answers: Answers, out: Path) -> None:
    """Rows are written as they come. The header has room for any count, so it is mended last."""
    count = width = 0
    with atomic(output_path(out)) as partial, partial.open("wb") as file:
        _write_header(file, count, width)
        for _, record in answers:
            if len(vectors := task.vectors(record)):
                file.write(vectors.astype("<f4").tobytes())
                count, width = count + len(vectors), vectors.shape[1]
        file.seek(0)
        _write_header(file, count, width)
    print(f"Wrote {out}: {count:,} rows of {width:,}.", file=sys.stderr)


def _write_header(file: BinaryIO, *shape: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
