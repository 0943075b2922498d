"""Keeps `plait predict --out` from replacing a model, its data or the command's own input."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from plait import loading
from plait.config.config import Config
from plait.errors import PlaitError
from plait.files import cache_folder
from plait.registry.options import files_in
from plait.run import Run

_MARKERS = ("manifest.json", "pipeline.json", "study.json")
"""The files by which the folder of a run, a pipeline or a study is known."""
_STORED = (
    *_MARKERS,
    *("task.json", "scores.json", "metrics.jsonl", "report.html", "table.*", ".lock"),
    *("tokenizer", "target_tokenizer", "checkpoints", "outputs", "features"),
)
"""What Plait keeps in such a folder, beside its recipe and weights."""
_NEVER_PREDICTIONS = (".safetensors", ".yaml", ".yml", ".py")


def refuse_files_in_use(out: Path, source: str, run: Run, input_file: str | None) -> None:
    """Raise if `out` exists and holds something other than earlier predictions, as far as known."""
    if out.is_file() and (role := next(_roles(out, source, run, input_file), None)):
        raise PlaitError(f"is {role}, and is left alone. Give --out another name.", file=out)


def _roles(out: Path, source: str, run: Run, input_file: str | None) -> Iterator[str]:
    real = out.resolve()
    if input_file and _is_in(out, input_file):
        yield "the input too"
    with suppress(OSError, ValueError):  # standard input may be no file
        if os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno())):
            yield "the standard input too"
    for entry in (real, *real.parents):
        if any(map(entry.match, _STORED)) and any((entry.parent / m).is_file() for m in _MARKERS):
            yield f"one of Plait's own files in {entry.parent}"
    if real.suffix.lower() in _NEVER_PREDICTIONS:
        yield "a file of weights, a recipe or a plugin"
    if _is_in(out, source) and not loading.is_stored_run(source):
        yield "a file of the model"
    stored = [loading.config_of(source)] if loading.is_stored_run(source) else []
    for recipe in (run.components.recipe, *stored):  # an override may have replaced the stored data
        yield from (f"read as `{key}`" for key, file in _named(recipe) if _is_in(out, file))


def _named(recipe: Config) -> Iterator[tuple[str, str]]:
    """Yield each file or folder that the recipe names, with its key. Runs are guarded apart."""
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
    """Whether `out` is that file, under any name, or lies in that folder."""
    path = Path(place)
    if path.is_dir():
        return any(each.resolve().is_relative_to(path.resolve()) for each in (out, out.parent))
    return path.exists() and out.samefile(path)
