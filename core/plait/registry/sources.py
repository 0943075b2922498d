"""Hashes of code that can change without a new version."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, ModuleType

from pydantic import BaseModel


def hash_files(files: Iterable[Path]) -> str:
    return _hash(file.read_bytes() for file in files)


def hash_module(module: ModuleType) -> str:
    """A module's file, or all those of the package that it is in."""
    file = Path(inspect.getfile(module))
    return hash_files(sorted(file.parent.rglob("*.py")) if module.__package__ else [file])


def hash_class(cls: type) -> str:
    """A class, with the bases, functions and constants beside it that it uses.

    A notebook keeps no source for a class, so this reads the compiled code.
    """
    return _hash(piece.encode() for piece in _describe(cls, cls.__module__, set()))


def _describe(item: object, home: str, seen: set[int]) -> Iterator[str]:
    inner: list[object] = []
    if isinstance(item, str | bytes | int | float | None):
        yield repr(item)
    elif id(item) in seen:
        return
    elif isinstance(item, list | tuple):
        inner = list(item)
    elif isinstance(item, set | frozenset):
        inner = sorted(item, key=repr)
    elif isinstance(item, dict):
        inner = [*item, *item.values()]
    elif isinstance(item, property):
        inner = [item.fget]
    elif isinstance(item, staticmethod | classmethod):
        inner = [item.__func__]
    elif isinstance(item, CodeType):  # but not its file or line, which change when a cell is rerun
        inner = [item.co_code, *item.co_names, *item.co_consts]
    elif inspect.isfunction(item) and item.__module__ == home:
        used = [item.__globals__.get(name) for name in _names(item.__code__)]
        inner = [item.__code__, item.__defaults__, item.__kwdefaults__, *used]
    elif inspect.isclass(item) and item.__module__ == home and not issubclass(item, BaseModel):
        members = {name: value for name, value in vars(item).items() if name != "__firstlineno__"}
        inner = [*item.__bases__, *members, *members.values()]
    if inner:
        seen.add(id(item))
    for each in inner:
        yield from _describe(each, home, seen)


def _names(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in nested for name in _names(each))]


def _hash(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:16]
