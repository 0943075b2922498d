"""A corpus's entries in the cache. They are written and read in pieces, however large they are."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from plait.data.cache import cached

CHUNK = 1024
"""The number of records that are in memory at once."""
FACTS = "entry.json"

Item = TypeVar("Item")
Facts = dict[str, Any]


def chunks(items: Iterable[Item], size: int = CHUNK) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def entry(kind: str, key: object, write: Callable[[Path], Facts]) -> tuple[Path, Facts]:
    """The folder that `write` filled for `key`, now or earlier, and what it learnt meanwhile."""

    def fill(folder: Path) -> None:
        (folder / FACTS).write_text(json.dumps(write(folder)), encoding="utf-8")

    folder = cached(kind, [FACTS, key], fill)
    return folder, json.loads((folder / FACTS).read_bytes())
