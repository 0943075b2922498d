"""Writes components to a run folder, or exports their model for another tool."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from plait import builders, changes, checkpoint, loading
from plait.components import Components
from plait.config.differences import settings
from plait.config.init import TOKENIZERS
from plait.config.yaml_io import to_yaml
from plait.data.lines import COMPRESSION_SUFFIXES
from plait.errors import PlaitError
from plait.files import PARTIAL, atomic, remove, write_text
from plait.fingerprints import parts_used, vocabulary_hash
from plait.interfaces import Exporter
from plait.nn.adapters import adapters_merged
from plait.registry.catalog import PLAIT, registry
from plait.run_folder import Manifest, RunFolder, locked


def save(run: Components, path: Path) -> None:
    """Write the run as it now is: to a new folder, or over the weights in its own."""
    changes.adopt(run)
    checkpoint.refuse_nan(checkpoint.weights_of(run.model))
    run.refresh_calibration()
    folder = RunFolder(path)
    folder.manifest()  # before locking, which would leave a file in someone else's folder
    with locked(folder.path):
        if (stored := folder.manifest()) is None:
            manifest = new_manifest(run).model_copy(update={"data": run.trained_on})
            write_setup(run, folder, manifest)
        elif run.folder is not None and run.folder.exists() and path.samefile(run.folder):
            _prepare_update(run, folder, stored)
        else:
            raise PlaitError("already holds a run. Name another folder, or delete it.", file=path)
        write_final_weights(run, folder)


def _prepare_update(run: Components, folder: RunFolder, stored: Manifest) -> None:
    """Make a run's own folder ready for other weights, which replace the old ones atomically."""
    if stored.status != "finished":
        raise PlaitError(
            "has not finished training, and saving here would end that. Name another folder.",
            file=folder.path,
        )
    config = folder.config(stored)
    tokenizers = builders.build_tokenizers(config.options)
    builders.load_tokenizers(tokenizers, folder.path)
    if (
        stored.data.get("train") != run.trained_on.get("train")
        or settings(config.options.train) != settings(run.recipe.options.train)
        or vocabulary_hash(tokenizers, run.task) != vocabulary_hash(run.tokenizers, run.task)
    ):
        raise PlaitError("now holds another run. Name another folder.", file=folder.path)
    old, new = config.to_dict(), run.recipe.to_dict()
    if changed := [name for name in ("model", "objectives", "search") if old[name] != new[name]]:
        raise PlaitError(
            f"holds a run with another `{changed[0]}`, and only weights can be updated in place. "
            "Name another folder.",
            file=folder.path,
        )
    weights = checkpoint.load_tensors(folder.weights_file)[0]
    current = checkpoint.hash_tensors(checkpoint.weights_of(run.model))
    if checkpoint.hash_tensors(weights) != current:  # the scores are those of the old weights
        outdated = [folder.scores_file, folder.path / "outputs", folder.path / "report.html"]
        with folder.writing(*outdated):
            for each in outdated:
                remove(each)
        folder.update_manifest(edited=True)
        run.scores = {}


def new_manifest(run: Components) -> Manifest:
    versions = {package: metadata.version(package) for package in (PLAIT, "torch")}
    return Manifest(status="training", versions=versions, parts=parts_used(run.recipe.options))


def write_setup(run: Components, folder: RunFolder, manifest: Manifest) -> None:
    """Write all but the weights. The manifest comes first, to mark what a kill leaves as ours."""
    manifest.write(folder.manifest_file)
    write_recipe(run, folder)
    with folder.writing(folder.learned_file, *(folder.path / name for name in TOKENIZERS)):
        builders.save_tokenizers(run.tokenizers, folder.path)
        folder.write_learned(run.task.learned)
    if backbone := loading.backbone_of(run):
        remove(folder.features)
        save(backbone, folder.features)


def write_recipe(run: Components, folder: RunFolder) -> None:
    """Write recipe.yaml. Stages name each other by relative paths, so that they move together."""
    home = folder.path.absolute().parent
    earlier = (each for each in run.recipe.context.earlier.values() if isinstance(each, str))
    beside = {each: f"../{Path(each).name}" for each in earlier if Path(each).parent == home}

    def relative(value: object) -> Any:
        if isinstance(value, dict):
            return {key: relative(each) for key, each in value.items()}
        if isinstance(value, list):
            return [relative(each) for each in value]
        return beside.get(value, value) if isinstance(value, str) else value

    with folder.writing(folder.recipe_file):
        write_text(folder.recipe_file, to_yaml(relative(run.recipe.to_dict())))


def write_final_weights(run: Components, folder: RunFolder) -> None:
    checkpoint.save_tensors(folder.weights_file, checkpoint.weights_of(run.model))
    folder.write_calibration(run.task.calibration, run.calibrated_on)
    folder.update_manifest(status="finished", diverged=False)


def export(run: Components, to: str, path: Path) -> None:
    exporter = Exporter.build(registry().find("exporter", to).Options())
    _refuse_existing(path)
    changes.adopt(run)  # an exporter may describe the model by its recipe
    checkpoint.refuse_nan(checkpoint.weights_of(run.model))
    run.refresh_calibration()
    with (
        atomic(path) as partial,
        tempfile.TemporaryDirectory(PARTIAL, f".{path.name}.", path.parent) as scratch,
    ):
        written = Path(scratch, path.name)
        with _in_eval_mode(run), adapters_merged(run.model):
            exporter.write(run, written)
        if path.suffix.lower() in COMPRESSION_SUFFIXES and written.is_file():
            written = _compressed(written)
        written.replace(partial)
        _refuse_existing(path)  # an export can take minutes


def _compressed(file: Path) -> Path:
    """Return a copy of the file that is compressed as its suffix says."""
    from xopen import xopen

    copy = file.with_name(f"compressed-{file.name.lower()}")
    with file.open("rb") as plain, xopen(copy, "wb", threads=0) as packed:
        shutil.copyfileobj(plain, packed)
    return copy


def _refuse_existing(path: Path) -> None:
    """Only an empty folder may be replaced, and not the one that the user's shell stands in."""
    vacant = path.is_dir() and not any(path.glob("*")) and not path.samefile(".")
    if path.is_symlink() or (path.exists() and not vacant):
        raise PlaitError(
            "exists already, and is left alone. Name another, or delete it.", file=path
        )


@contextmanager
def _in_eval_mode(run: Components) -> Iterator[None]:
    """Run the model with no dropout and in float32, whatever the recipe's `precision`."""
    was_training = run.model.training
    run.model.eval()
    half = checkpoint.half_type(run.model.parameters()) if run.placement.keeps_stored_type else None
    if half:
        checkpoint.cast_parameters(run.model, torch.float32)  # which loses nothing
    try:
        with torch.no_grad():
            yield
    finally:
        run.model.train(was_training)
        if half:
            checkpoint.cast_parameters(run.model, half)
