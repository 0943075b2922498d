"""Writes predictions and mistakes, and keeps them from overwriting a model or its data."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from plait import loading
from plait.cli import tables
from plait.cli.common import print_json
from plait.config.config import Config
from plait.errors import PlaitError
from plait.files import atomic, cache_folder, output_path
from plait.interfaces import Task
from plait.registry.options import files_in
from plait.run import Run

Predictions = Iterable[tuple[list[str], dict[str, Any]]]
"""Each input row's cells, and the prediction record for it."""

_RUN_FILES = (
    *("task.json", "scores.json", "metrics.jsonl", "report.html", ".lock"),
    *("tokenizer", "target_tokenizer", "checkpoints", "outputs", "features"),
)
_STORED = {
    "manifest.json": _RUN_FILES,
    "pipeline.json": _RUN_FILES,
    "study.json": ("table.csv", "table.md", "table.tex", "report.html", ".lock"),
}
"""The file that marks a folder as a run, a pipeline or a study, and what else Plait keeps there."""
_NEVER_PREDICTIONS = (".safetensors", ".yaml", ".yml", ".py")


@contextmanager
def printing_to(out: Path | None) -> Iterator[None]:
    """Redirect standard output to `out`, which is written atomically."""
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


def write_table(
    task: Task, table: tables.Table, predictions: Predictions, out: Path | None
) -> None:
    """Write a table in the input's own dialect, unless `out` has another format's suffix."""
    writer, kind = table.format, tables.format_of(out)
    if kind and type(writer) is not kind:
        writer = tables.build(kind, task.inputs, {"path": str(out)})
    assert writer is not None
    rows = tables.with_predictions(task, table.header, predictions)
    if out is None:
        for cells in rows:
            print(writer.spell(cells))
        return
    with atomic(output_path(out)) as partial:
        writer.save(rows, partial, table.encoding)
    print(f"Wrote {out}.", file=sys.stderr)


def check_errors_file(out: Path, source: str, run: Run) -> None:
    """Raise, before anything is scored, unless the mistakes can be written to `out`."""
    suffix = out.suffix.lower()
    is_table = (kind := tables.format_of(out)) and kind.suffix == suffix
    if out.is_dir() or not (is_table or suffix in (".jsonl", ".json", ".txt", "")):
        raise PlaitError(
            "cannot be written. Give --errors a .csv, .tsv, .xlsx or .jsonl file.", file=out
        )
    refuse_files_in_use(out, source, run, None, option="--errors")


def write_errors(mistakes: list[dict[str, Any]], out: Path) -> None:
    """Write JSON Lines, a JSON array or a table. A file of no known kind is separated by tabs."""
    if (suffix := out.suffix.lower()) in (".jsonl", ".json"):
        with (
            atomic(output_path(out)) as partial,
            partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
            redirect_stdout(file),
        ):
            for each in [mistakes] if suffix == ".json" else mistakes:
                print_json(each)
    else:
        kind = tables.format_of(out) or tables.format_of("errors.tsv")
        assert kind is not None
        names = (name for each in mistakes for name in each)
        header = list(dict.fromkeys(names)) or ["input", "reference", "prediction"]
        rows = ([_cell(each.get(name)) for name in header] for each in mistakes)
        with atomic(output_path(out)) as partial:
            writer = tables.build(kind, ["text"], {"path": str(out)})
            writer.save(chain([header], rows), partial, "utf-8")
    count = f"{len(mistakes):,} mistake{'s' * (len(mistakes) != 1)}"
    print(f"Wrote {out}: {count}.", file=sys.stderr)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value) if abs(value) >= 1000 else f"{value:.6g}"
    return "" if value is None else value if isinstance(value, str) else str(value)


def write_array(task: Task, predictions: Predictions, out: Path) -> None:
    """Stream vectors to a .npy file. The header is rewritten last, when the count is known."""
    count = width = 0
    with atomic(output_path(out)) as partial, partial.open("wb") as file:
        _write_header(file, count, width)
        for _, record in predictions:
            if len(vectors := task.vectors(record)):
                file.write(vectors.astype("<f4").tobytes())
                count, width = count + len(vectors), vectors.shape[1]
        file.seek(0)
        _write_header(file, count, width)
    print(f"Wrote {out}: {count:,} rows of {width:,}.", file=sys.stderr)


def _write_header(file: BinaryIO, *shape: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def refuse_files_in_use(
    out: Path, source: str, run: Run, input_file: str | None, option: str = "--out"
) -> None:
    """Raise if `out` exists and is known to be a model, its data or the command's own input."""
    if out.is_file() and (role := next(_roles(out, source, run, input_file), None)):
        raise PlaitError(
            f"is {role}, so it is not overwritten. Give {option} another name.", file=out
        )


def _roles(out: Path, source: str, run: Run, input_file: str | None) -> Iterator[str]:
    real = out.resolve()
    if input_file and _is_in(out, input_file):
        yield "the input too"
    with suppress(OSError, ValueError):  # standard input may be no file
        if os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno())):
            yield "the standard input too"
    for entry in (real, *real.parents):
        for marker, names in _STORED.items():
            if entry.name in (marker, *names) and (entry.parent / marker).is_file():
                yield f"one of Plait's own files in {entry.parent}"
    if real.suffix.lower() in _NEVER_PREDICTIONS:
        yield "a file of weights, a recipe or a plugin"
    if _is_in(out, source) and not loading.is_stored_run(source):
        yield "a file of the model"
    stored = [loading.config_of(source)] if loading.is_stored_run(source) else []
    for recipe in (run.components.recipe, *stored):  # an override may have replaced the stored data
        yield from (f"read as `{key}`" for key, file in _named(recipe) if _is_in(out, file))


def _named(recipe: Config) -> Iterator[tuple[str, str]]:
    """Yield each file or folder that the recipe names, with its key. Stored runs are skipped."""
    for key, options in recipe.options.walk():
        for name, files in files_in(options).items():
            for file in files:
                if file.startswith("corpus:"):
                    corpus = file.removeprefix("corpus:").rpartition("/")[0]
                    homes = (os.environ.get("PLAIT_DATA"), cache_folder() / "downloads")
                    places = [str(Path(home, corpus).expanduser()) for home in homes if home]
                else:
                    places = [] if loading.is_stored_run(file) else [file]
                yield from ((".".join((*key, name)), place) for place in places)


def _is_in(out: Path, place: str) -> bool:
    """Return whether `out` is that file, under any name, or is inside that folder."""
    path = Path(place)
    if path.is_dir():
        return any(each.resolve().is_relative_to(path.resolve()) for each in (out, out.parent))
    return path.exists() and out.samefile(path)
