"""A run on disk."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from plait.config import layering, stages
from plait.config.nodes import Node
from plait.config.recipe import Recipe
from plait.config.setting import Setting
from plait.config.starting import FEATURES
from plait.config.validation import InvalidRecipe
from plait.data.named import hash_file
from plait.errors import PlaitError
from plait.files import write_text
from plait.messages import notice
from plait.runs.claiming import entries, refuse_other_files, refuse_way_out
from plait.runs.formats import FORMAT, upgraded
from plait.runs.manifest import PLAIT, Manifest

PIPELINE = "pipeline.json"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_file = path / "manifest.json"
        self.recipe_file = path / "recipe.yaml"
        self.weights_file = path / "weights.safetensors"
        self.metrics_file = path / "metrics.jsonl"
        self.scores_file = path / "scores.json"
        self.learned_file = path / "task.json"
        self.features = path / FEATURES
        self.checkpoints = path / "checkpoints"

    def outcome_file(self, split: str) -> Path:
        return self.path / "outputs" / f"{split}.json"

    def manifest(self) -> Manifest | None:
        """None if nothing has been learned here. Refuses a folder that holds something else."""
        if self.manifest_file.is_file():
            manifest = Manifest.read(self.manifest_file)
            learned = self.weights_file.is_file() or any(self.checkpoints.glob("step-*"))
            return manifest if learned or manifest.status == "finished" else None
        if (self.path / PIPELINE).is_file():
            raise PlaitError("holds a pipeline's stages. Name another folder.", file=self.path)
        refuse_other_files(self.path, "run")
        return None

    def update_manifest(self, **fields: object) -> None:
        Manifest.read(self.manifest_file).model_copy(update=fields).write(self.manifest_file)

    @contextmanager
    def writing(self, *paths: Path) -> Iterator[None]:
        """Record in the manifest the checksums of these files or folders, once they are written.

        Their old checksums are removed first, so that a kill in between does not look like damage.
        """
        manifest = Manifest.read(self.manifest_file)
        if stale := [name for path in paths for name in self._checked(manifest, path)]:
            manifest.checksums = {k: v for k, v in manifest.checksums.items() if k not in stale}
            manifest.write(self.manifest_file)
        yield
        for file in sorted(each for path in paths for each in (path, *path.rglob("*"))):
            if file.is_file():
                manifest.checksums[file.relative_to(self.path).as_posix()] = _checksum(file)
        manifest.write(self.manifest_file)

    def changed(self, path: Path) -> Path | None:
        """Return a file at or under `path` that is not what Plait wrote, if there is one."""
        if not self.manifest_file.is_file():
            return None
        manifest = Manifest.read(self.manifest_file)
        for name in self._checked(manifest, path):
            if _checksum(self.path / name) != manifest.checksums[name]:
                return self.path / name
        return None

    def verify(self, path: Path) -> None:
        """Raise if a file at or under `path` is not what Plait wrote."""
        if file := self.changed(path):
            raise PlaitError(
                "is missing or damaged: it does not match its checksum. Restore it from a copy, or "
                "train again. If you edited it on purpose, delete its line in manifest.json.",
                file=file,
            )

    def _checked(self, manifest: Manifest, path: Path) -> list[str]:
        names = (name for name in manifest.checksums if ".." not in Path(name).parts)
        return [name for name in names if (self.path / name).is_relative_to(path)]

    def recipe(self, manifest: Manifest) -> Recipe:
        manifest.require_plugins(self.manifest_file)
        file = self.recipe_file
        tree = _stored_tree(file, Path.cwd(), file.is_file() and hash_file(file))
        setting = Setting(folder=self.path, owners=manifest.owners)
        try:
            recipe = Recipe(tree, self.path.resolve().name, setting)
            _ = recipe.options
        except InvalidRecipe as error:
            if (then := manifest.versions.get(PLAIT)) in (None, now := metadata.version(PLAIT)):
                raise
            raise PlaitError(
                f"{error}\nPlait {then} saved this run, and this is {now}. If older, upgrade it."
            ) from error
        if self.changed(file):  # only a notice, since editing a path in it is harmless
            notice(f"{file} has been edited or damaged since Plait wrote it.")
        return recipe

    def size(self) -> int:
        """In bytes. Refuses a pipe or a device, which could be read for ever."""
        total = 0
        for each in entries(self.path):
            with suppress(OSError):  # files come and go while it trains
                if not (each.is_file() or each.is_dir()) and each.exists():
                    raise PlaitError("is a pipe or a device, as no run has. Delete it.", file=each)
                total += each.stat().st_size
        return total

    def learned(self) -> dict[str, Any]:
        self.verify(self.learned_file)
        return _read(self.learned_file, "Restore it from a copy, or train again.")

    def write_learned(self, learned: dict[str, Any]) -> None:
        write_text(self.learned_file, json.dumps(learned, indent=2, ensure_ascii=False) + "\n")

    def scores(self) -> dict[str, dict[str, Any]]:
        if self.scores_file.is_file() and self.changed(self.scores_file):
            raise PlaitError("is damaged. Delete it to score again.", file=self.scores_file)
        return _read(self.scores_file, "Delete it to score again.")

    def write_scores(self, scores: dict[str, dict[str, Any]]) -> None:
        write_text(self.scores_file, json.dumps(scores, indent=2, ensure_ascii=False) + "\n")

    def training_seconds(self) -> float:
        """Over all sittings, validation included."""
        lines = self.metrics_file.read_bytes().splitlines() if self.metrics_file.is_file() else []
        return float(json.loads(lines[-1])["seconds"]) if lines else 0.0


def _checksum(file: Path) -> str:
    """Line ends do not count, since git on Windows changes them."""
    if not file.is_file():
        return "missing"
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@lru_cache(maxsize=32)
def _stored_tree(file: Path, *_unchanged: object) -> Node:
    """Kept, since a recipe that starts from a run asks for it often, and YAML is slow to read."""
    tree = layering.read(file)
    for key in {"extends", stages.KEY} & tree.children.keys():  # which would open other things
        raise tree.children[key].origin.error(
            f"a run's recipe stands alone, and has no `{key}`. Restore it from a copy."
        )
    # The device and the listeners that it trained with may not exist where it is used.
    tree = layering.from_tree(tree).with_child("device", None)
    if train := tree.children.get("train"):
        tree = tree.with_child("train", train.with_child("listeners", None))
    return tree


def stages_in(path: Path) -> list[str]:
    """The names of a pipeline's stages, if `path` is its folder."""
    if not (file := path / PIPELINE).is_file():
        return []

    def names(stored: Any) -> dict[str, Any]:
        listed = upgraded("pipeline", stored, file)["stages"]
        if not isinstance(listed, list) or not all(re.fullmatch(stages.NAME, n) for n in listed):
            raise ValueError("a stage's name is that of a folder beside this file")
        return dict.fromkeys(listed)

    example = f'{{"format": {FORMAT}, "stages": [NAME, ...]}}'
    return list(_read(file, f"Write {example} in it, with the last stage last.", names))


def write_stages(path: Path, names: list[str]) -> None:
    write_text(path / PIPELINE, json.dumps({"format": FORMAT, "stages": names}) + "\n")


def last_stage(path: Path) -> Path:
    """The run that a pipeline's folder stands for. Any other path stands for itself."""
    if not (names := stages_in(path)):
        return path
    refuse_way_out(path / names[-1], path)
    return path / names[-1]


def _read(file: Path, mend: str, parse: Callable[[Any], dict[str, Any]] = dict) -> dict[str, Any]:
    try:
        return parse(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise PlaitError(f"is damaged. {mend}", file=file) from error
