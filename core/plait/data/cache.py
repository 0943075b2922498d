"""Entries in the cache folder: each is written once, whole, by one process."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from plait.errors import PlaitError
from plait.files import PARTIAL, atomic, cache_folder, remove

VERSION = 2
"""Raise this when the same files and options would give another entry than before."""
CHECKSUM = ".checksum"


def digest(*pieces: object) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(pieces, sort_keys=True, default=str).encode()).hexdigest()[:32]


def cached(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return the folder that is kept for `key`. If it is missing or damaged, `fill` makes it."""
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


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _checksum(folder: Path) -> bytes:
    files = sorted(each for each in folder.rglob("*") if each.is_file() and each.name != CHECKSUM)
    sums = [(file.name, _crc32(file, file.stat().st_ctime_ns)) for file in files]
    return digest(sums).encode()


@lru_cache(maxsize=256)
def _crc32(file: Path, _changed: int) -> int:
    """Remembered until the file changes, since one run opens a large entry several times."""
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that writes `path`, and clear what killed ones left beside it."""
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
            else:  # unless a process is still at work on it, which times out as an OSError
                with suppress(OSError), FileLock(_lock_of(meant), blocking=False):
                    remove(leftover)
        yield


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")
