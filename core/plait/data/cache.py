"""The cache folder. Each entry is written once, atomically, and verified before it is used."""

import hashlib
import json
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plait.errors import PlaitError
from plait.files import PARTIAL, atomic, cache_folder, remove

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 3
"""Increase this when the same files and options would give a different entry than before."""
CHECKSUM, INFO = ".checksum", "info.json"

Info = dict[str, Any]


def digest(*pieces: object) -> str:
    """Return a hash of any JSON-serialisable values."""
    return hashlib.sha256(json.dumps(pieces, sort_keys=True, default=str).encode()).hexdigest()[:32]


def cached(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return the cached folder for `key`. If it is missing or damaged, call `fill` to make it."""
    folder = cache_folder() / kind / digest(VERSION, key)
    if not _is_intact(folder):
        with locked(folder):
            if not _is_intact(folder):  # another process may have filled it meanwhile
                remove(folder)
                with atomic(folder) as partial:
                    partial.mkdir()
                    fill(partial)
                    (partial / CHECKSUM).write_bytes(_checksum(partial))
    return folder


def cached_with_info(kind: str, key: object, fill: Callable[[Path], Info]) -> tuple[Path, Info]:
    """Like `cached`, but also keep and return the JSON value that `fill` returns."""

    def fill_with_info(folder: Path) -> None:
        (folder / INFO).write_text(json.dumps(fill(folder)), encoding="utf-8")

    folder = cached(kind, key, fill_with_info)
    return folder, json.loads((folder / INFO).read_bytes())


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _checksum(folder: Path) -> bytes:
    unchecked = (CHECKSUM, "cache-", "tmp")  # `Dataset.map` writes the last two beside its input
    files = sorted(f for f in folder.rglob("*") if f.is_file() and not f.name.startswith(unchecked))
    sums = [(file.name, _crc32(file, file.stat().st_ctime_ns)) for file in files]
    return digest(sums).encode()


@lru_cache(maxsize=256)
def _crc32(file: Path, _changed: int) -> int:
    """Return a file's CRC, cached until it changes, since a run opens an entry several times."""
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` for writing, and delete the partial files that killed processes left nearby."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(_lock_of(path)))
        except OSError as error:
            raise PlaitError(
                f"the cache cannot be written ({error.strerror or error}). "
                "Set PLAIT_CACHE to a folder that can.",
                file=cache_folder(),
            ) from error
        for leftover in path.parent.glob(f".*{PARTIAL}"):
            meant = path.with_name(leftover.name[1:].rsplit(".", 2)[0])
            if meant == path:
                remove(leftover)
            else:  # if another process is still writing it, the lock raises an OSError
                with suppress(OSError), FileLock(_lock_of(meant), blocking=False):
                    remove(leftover)
        yield


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


class TensorStore:
    """A mapping to named tensors, kept in a temporary file because it is too large for memory.

    Attributes:
        size: the bytes in that file, which is in the cache folder and is deleted on exit.
    """

    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()
        self.size = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __setitem__(self, key: Hashable, tensors: Mapping[str, "Tensor"]) -> None:
        from safetensors.torch import save

        packed = save({name: each.cpu().contiguous().clone() for name, each in tensors.items()})
        with self._lock:
            try:
                self._file.seek(self.size)
                self._file.write(packed)
                self._file.flush()
            except OSError as error:
                with suppress(OSError):  # closing at exit would fail on the same bytes
                    self._file.close()
                raise PlaitError(
                    f"the cache cannot be written ({error.strerror}). Free some space, or set "
                    "PLAIT_CACHE to another folder, then run the same command again.",
                    file=cache_folder(),
                ) from error
            self._places[key] = self.size, len(packed)
            self.size += len(packed)

    def __getitem__(self, key: Hashable) -> dict[str, "Tensor"]:
        from safetensors.torch import load

        start, size = self._places[key]
        with self._lock:
            self._file.seek(start)
            return load(self._file.read(size))
