"""Entries in the cache folder: each is written once, whole, by one process."""

import glob
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from plait.errors import PlaitError
from plait.files import PARTIAL, atomic, cache_folder, remove

VERSION = 1
"""Raise this when the same files and options would give another entry than before."""


def digest(*pieces: object) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(pieces, sort_keys=True, default=str).encode()).hexdigest()[:32]


def cached(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder that is kept for `key`. If there is none, `fill` is given an empty one."""
    folder = cache_folder() / kind / digest(VERSION, key)
    if not folder.exists():
        with locked(folder):
            if not folder.exists():  # or another process filled it while this one waited
                with atomic(folder) as partial:
                    partial.mkdir()
                    fill(partial)
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that writes `path`, and clear what a killed one left of it."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
        except OSError as error:
            raise PlaitError(
                f"the cache cannot be written ({error.strerror or error}). "
                "Set PLAIT_CACHE to a folder that can.",
                file=cache_folder(),
            ) from error
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*{PARTIAL}"):
            remove(leftover)
        yield
