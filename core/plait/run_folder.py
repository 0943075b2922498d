"""A run's folder: its files, its manifest, and the lock that allows only one writer."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import filelock
from pydantic import BaseModel, Field, field_validator

from plait.checkpoint import FORMAT, migrate
from plait.config import layering, stages
from plait.config.config import FEATURES, Config, Context
from plait.config.legacy import without_sizing
from plait.config.nodes import Node
from plait.config.validation import InvalidRecipe
from plait.data.lines import hash_file
from plait.errors import PlaitError
from plait.files import PARTIAL, remove, write_text
from plait.messages import notice
from plait.registry.catalog import PLAIT, registry

PIPELINE, LOCK = "pipeline.json", ".lock"


class Manifest(BaseModel):
    """What a run was made from, and how far its training has come."""

    format: int = FORMAT
    status: Literal["training", "finished"]
    diverged: bool = False
    edited: bool = False
    """Whether `run.save()` has replaced the weights that the recipe trained."""
    predates_sizing: bool = False
    """Whether it was begun by a release in which training did not follow the corpus's size."""
    sizing: dict[str, int] = {}
    """The batch size and the most updates that gradient descent used for this corpus."""
    versions: dict[str, str]
    """The versions of Plait and torch when training began."""
    resumed_with: list[dict[str, str]] = []
    """Any other versions that training was resumed with."""
    precision: list[str] = []
    """Each precision that training ran in, by its name in a recipe, in order of use."""
    parts: dict[Annotated[str, Field(pattern="/")], dict[str, Any]]
    """The package, version and source hash behind each "kind/name"."""
    data: dict[str, str] = {}
    """A hash of each split's content."""
    tests: dict[str, str] = {}
    """A hash of each named test split, which may change without making this another run."""
    files: dict[str, str] = {}
    """A hash of what each other file option names, such as `init.from`."""
    tokenizers: str | None = None
    """A hash of the tokens that training began with."""
    start: str | None = None
    """A hash of the initial weights, if the caller supplied them instead of the seed."""

    initial_loss: float | None = None
    """The loss of the initial weights on a few training batches, used to detect divergence."""
    checksums: dict[str, str] = {}
    """A hash of each of the run's own files that has no checksum inside, by its relative path."""

    @field_validator("parts")
    @classmethod
    def _validate_parts(cls, parts: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {key: dict(_Origin.model_validate(each)) for key, each in parts.items()}

    @classmethod
    def read(cls, file: Path) -> "Manifest":
        try:
            return cls.model_validate(migrate("run", json.loads(file.read_bytes()), file))
        except (OSError, ValueError, RecursionError) as error:
            raise PlaitError(
                "is damaged, or is not a Plait run's manifest. Restore it, or use another folder.",
                file=file,
            ) from error

    def write(self, file: Path) -> None:
        write_text(file, self.model_dump_json(indent=2) + "\n")

    @property
    def owners(self) -> dict[str, str]:
        return {key: part["package"] for key, part in self.parts.items()}

    def require_plugins(self, file: Path) -> None:
        for key, used in self.parts.items():
            kind, name = key.split("/", 1)
            try:
                # Local code may come back under another file's name, or as a package.
                local = used["version"] == "local"
                registry().find(
                    kind, name if local else f"{used['package']}:{name}", prefer=used["package"]
                )
            except PlaitError as error:
                raise PlaitError(_missing(kind, name, used), file=file) from error


class _Origin(BaseModel):
    package: str
    version: str
    source: str | None


def _missing(kind: str, name: str, used: dict[str, Any]) -> str:
    package, needs = used["package"], f"this run needs the {kind} {name!r}"
    if used["version"] == "local":
        file = "FILE" if package == "local" else package
        return f"{needs}, which came from local code. Add --plugin {file}.py, or plait.register it."
    causes = [failure.cause for failure in registry().failures if failure.owner == package]
    state = f"failed to load ({causes[0]}). Fix it" if causes else "is not installed. Install it"
    return f"{needs} from the package {package} {used['version']}, which {state} and try again."


class RunFolder:
    """The paths of a run's files, and the code that reads and verifies them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_file = path / "manifest.json"
        self.recipe_file = path / "recipe.yaml"
        self.weights_file = path / "weights.safetensors"
        self.metrics_file = path / "metrics.jsonl"
        self.scores_file = path / "scores.json"
        self.learned_file = path / "task.json"
        self.calibration_file = path / "calibration.json"
        self.features = path / FEATURES
        self.checkpoints = path / "checkpoints"

    def outputs_file(self, split: str) -> Path:
        return self.path / "outputs" / f"{split}.json"

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if no weights are saved. Raise if this is not a run."""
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

    def config(self, manifest: Manifest) -> Config:
        manifest.require_plugins(self.manifest_file)
        file = self.recipe_file
        tree = _stored_tree(file, Path.cwd(), file.is_file() and hash_file(file))
        context = Context(folder=self.path, owners=manifest.owners)
        try:
            config = Config(tree, self.path.resolve().name, context)
            _ = config.options
        except InvalidRecipe as error:
            if (then := manifest.versions.get(PLAIT)) in (None, now := metadata.version(PLAIT)):
                raise
            raise PlaitError(
                f"{error}\nPlait {then} saved this run, and this is {now}. If older, upgrade it."
            ) from error
        if self.changed(file):  # only a notice, since editing a path in it is harmless
            notice(f"{file} has been edited or damaged since Plait wrote it.")
        return without_sizing(config) if manifest.predates_sizing else config

    def size(self) -> int:
        """Return the folder's size in bytes. Raise for a pipe or a device, which has no end."""
        total = 0
        for each in _entries(self.path):
            with suppress(OSError):  # files come and go while it trains
                if not (each.is_file() or each.is_dir()) and each.exists():
                    raise PlaitError(
                        "is a pipe or a device, not a run's file. Delete it.", file=each
                    )
                total += each.stat().st_size
        return total

    def learned(self) -> dict[str, Any]:
        self.verify(self.learned_file)
        return _read(self.learned_file, "Restore it from a copy, or train again.")

    def write_learned(self, learned: dict[str, Any]) -> None:
        write_text(self.learned_file, json.dumps(learned, indent=2, ensure_ascii=False) + "\n")

    def calibration(self) -> tuple[dict[str, Any], str | None]:
        """Return what the task fitted to the final weights, and the hash of those weights."""
        self.verify(self.calibration_file)
        stored = _read(self.calibration_file, "Restore it from a copy, or train again.")
        return stored.get("task", {}), stored.get("weights")

    def write_calibration(self, fitted: dict[str, Any] | None, weights: str | None) -> None:
        if not fitted and not self.calibration_file.exists():
            return
        with self.writing(self.calibration_file):
            if fitted:
                stored = json.dumps({"weights": weights, "task": fitted}, indent=2)
                write_text(self.calibration_file, stored + "\n")
            else:
                remove(self.calibration_file)

    def scores(self) -> dict[str, dict[str, Any]]:
        if self.scores_file.is_file() and self.changed(self.scores_file):
            raise PlaitError("is damaged. Delete it to score again.", file=self.scores_file)
        return _read(self.scores_file, "Delete it to score again.")

    def write_scores(self, scores: dict[str, dict[str, Any]]) -> None:
        write_text(self.scores_file, json.dumps(scores, indent=2, ensure_ascii=False) + "\n")

    def training_seconds(self) -> float:
        """Return the time spent in training and validation, summed over every resumption."""
        return float(self._last_logged().get("seconds", 0))

    def training_steps(self) -> int:
        return int(self._last_logged().get("step", 0))

    def _last_logged(self) -> dict[str, Any]:
        lines = self.metrics_file.read_bytes().splitlines() if self.metrics_file.is_file() else []
        return dict(json.loads(lines[-1])) if lines else {}


def _checksum(file: Path) -> str:
    """Hash a file, ignoring the difference between LF and CRLF, which git may introduce."""
    if not file.is_file():
        return "missing"
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@lru_cache(maxsize=32)
def _stored_tree(file: Path, *_unchanged: object) -> Node:
    """Parse a stored recipe, with a cache, since a recipe that starts from it reads it often."""
    tree = layering.read(file)
    for key in {"extends", stages.KEY} & tree.children.keys():  # these would open other files
        raise tree.children[key].origin.error(
            f"a stored recipe cannot have `{key}`. Restore it from a copy."
        )
    # The device and the listeners that it trained with may not exist where it is used.
    tree = layering.from_tree(tree).with_child("device", None)
    if train := tree.children.get("train"):
        tree = tree.with_child("train", train.with_child("listeners", None))
    return tree


def stages_in(path: Path) -> list[str]:
    """Return the names of a pipeline's stages, if `path` is its folder."""
    if not (file := path / PIPELINE).is_file():
        return []

    def names(stored: Any) -> dict[str, Any]:
        listed = migrate("pipeline", stored, file)["stages"]
        if not isinstance(listed, list) or not all(re.fullmatch(stages.NAME, n) for n in listed):
            raise ValueError("a stage's name must be a plain folder name")
        return dict.fromkeys(listed)

    example = f'{{"format": {FORMAT}, "stages": [NAME, ...]}}'
    return list(_read(file, f"Write {example} in it, with the last stage last.", names))


def write_stages(path: Path, names: list[str]) -> None:
    write_text(path / PIPELINE, json.dumps({"format": FORMAT, "stages": names}) + "\n")


def last_stage(path: Path) -> Path:
    """Return the folder of a pipeline's last stage, or any other path unchanged."""
    if not (names := stages_in(path)):
        return path
    refuse_outside_link(path / names[-1], path)
    return path / names[-1]


def _read(file: Path, fix: str, parse: Callable[[Any], dict[str, Any]] = dict) -> dict[str, Any]:
    try:
        return parse(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise PlaitError(f"is damaged. {fix}", file=file) from error


def refuse_other_files(path: Path, wanted: str, *ours: str) -> None:
    """Refuse `path` as the folder of a new run or study, unless it is empty or does not exist."""
    if path.exists() and not path.is_dir():
        raise PlaitError(f"is a file, and a {wanted} is a folder. Name another.", file=path)
    names = sorted(file.name for file in path.glob("*"))
    if others := [name for name in names if name not in (LOCK, *ours) and not _is_leftover(name)]:
        raise PlaitError(
            f"holds other files ({', '.join(others[:3])}) and no {wanted}, so it is not "
            "overwritten. Name another folder.",
            file=path,
        )


def refuse_outside_link(entry: Path, folder: Path) -> None:
    if entry.is_symlink() and not _real(entry).is_relative_to(_real(folder)):
        raise PlaitError(
            f"is a link that leads out of {folder}, and Plait writes only inside. Replace it with "
            "a copy, or delete it.",
            file=entry,
        )


def _entries(folder: Path) -> Iterator[Path]:
    """Yield every file and folder under `folder`, without following links."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in folders + files)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock the folder against other processes. The lock is released if this process dies."""
    for entry in _entries(path):
        refuse_outside_link(entry, path)
    lock = filelock.FileLock(path / LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise PlaitError(
            "another process is training here. Wait for it, or name another folder.",
            file=path,
        ) from None
    except OSError as error:
        raise PlaitError(
            f"cannot be written to ({error.strerror}). Name another folder.", file=path
        ) from error
    try:
        _clear_leftovers(path)
        yield
    finally:
        lock.release()


def _clear_leftovers(path: Path) -> None:
    """Delete partial files, except in a subfolder that has its own lock."""
    for entry in list(path.iterdir()):
        if _is_leftover(entry.name):
            remove(entry)
        elif entry.is_dir() and not entry.is_symlink() and not (entry / LOCK).exists():
            _clear_leftovers(entry)


def _is_leftover(name: str) -> bool:
    return name.startswith(".") and name.endswith(PARTIAL)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a link to itself
