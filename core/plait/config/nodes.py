"""A recipe as a tree in which every value knows where it was written."""

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from plait.errors import Key, PlaitError
from plait.registry.options import Options
from plait.registry.part import Part

CORPUS = "corpus:"
STAGE = "stage:"
_ranks = itertools.count()


def next_rank() -> int:
    return next(_ranks)


def is_name(file: str) -> bool:
    """Return whether `file` is a name such as `corpus:ptb/train` or `hf:gpt2`, not a path."""
    return re.match(r"[a-z]{2,}:", file) is not None and not Path(file).exists()


def expand_home(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path's raises on a name such as ~draft.txt)


@dataclass(frozen=True)
class Origin:
    """Where a value was written."""

    source: str
    """A file, or the text of an override."""
    folder: str
    """The base of a relative path that is written here: a folder, or `corpus:NAME`."""
    line: int | None = None
    rank: int = field(default_factory=next_rank)
    """The precedence of the value: higher for what was applied later."""

    def error(self, message: str) -> PlaitError:
        return PlaitError(message, file=self.source, line=self.line)

    def resolve(self, file: str) -> str:
        if is_name(file):
            return file
        if self.folder.startswith(CORPUS):
            return f"{self.folder}/{file}"
        return str(Path(self.folder, expand_home(file)))


@dataclass(frozen=True)
class Node:
    value: Any
    """A dict of nodes, a list of nodes, or a scalar."""
    origin: Origin
    text: str | None = field(default=None, kw_only=True)
    """What was typed, where YAML read it as something other than text."""
    syntax_error: PlaitError | None = field(default=None, kw_only=True)
    """Why an override is not YAML. It is raised unless the option takes the value as text."""

    @classmethod
    def of(cls, value: object, origin: Origin) -> "Node":
        """Build a tree from Python data. A part, its class or its options become a mapping."""
        if isinstance(value, Node):
            return value
        if isinstance(value, type) and issubclass(value, Part):
            value = value.Options()
        if isinstance(value, Part):
            value = value.options
        if isinstance(value, Options):
            value = value.dump()
        if isinstance(value, Mapping):
            return cls({str(key): cls.of(item, origin) for key, item in value.items()}, origin)
        if isinstance(value, list | tuple):
            return cls([cls.of(item, origin) for item in value], origin)
        return cls(os.fspath(value) if isinstance(value, os.PathLike) else value, origin)

    @property
    def children(self) -> dict[str, "Node"]:
        """A mapping's entries, or a list's under their indices."""
        if isinstance(self.value, list):
            return {str(index): item for index, item in enumerate(self.value)}
        return dict(self.value) if isinstance(self.value, dict) else {}

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value

    def with_child(self, name: str, child: "Node | None") -> "Node":
        """Return this mapping with one entry set, or removed."""
        entries = self.children | {name: child}
        return replace(self, value={key: item for key, item in entries.items() if item is not None})

    def ranked(self, rank: int) -> "Node":
        """Return this tree with another precedence: a child is read before its parent, but wins."""
        value = self.value
        if isinstance(value, dict):
            value = {name: child.ranked(rank) for name, child in value.items()}
        elif isinstance(value, list):
            value = [child.ranked(rank) for child in value]
        origin = replace(self.origin, rank=rank)
        return Node(value, origin, text=self.text, syntax_error=self.syntax_error)

    def trail(self, key: Key) -> list["Node"]:
        """Return this node, and those along `key` as far as they exist."""
        child = self.children.get(key[0]) if key else None
        return [self, *(child.trail(key[1:]) if child else [])]
