"""Loads plugins one at a time, so that a broken one affects no other, and hashes their code."""

import hashlib
import importlib.util
import inspect
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType

import pluggy
from pydantic import BaseModel

from plait.errors import PlaitError, explain
from plait.registry import hooks
from plait.registry.part import Part


@dataclass(frozen=True)
class Plugin:
    """What one entry point, local file or registered class offers."""

    owner: str
    """The distribution's name, which qualifies an ambiguous part: `owner:name`."""
    version: str
    parts: tuple[type[Part], ...]
    recipes: Path | None = None
    source: str | None = None
    """A hash of the code, where it can change without a new version."""
    file: Path | None = None
    """The file that was given to `--plugin`."""

    def identity(self) -> dict[str, str | None]:
        """Return the package, version and source hash, which change whenever the code does."""
        return {"package": self.owner, "version": self.version, "source": self.source}


@dataclass(frozen=True)
class Failure:
    owner: str
    cause: str


def installed() -> Iterator[Plugin | Failure]:
    """Load every entry point in the group `plait`, in a deterministic order."""
    found = [(point.dist, point) for point in metadata.entry_points(group="plait") if point.dist]
    owners = {dist: (dist.name, dist.version, _editable(dist)) for dist, _ in found}
    for dist, point in sorted(found, key=lambda pair: (owners[pair[0]], pair[1].name)):
        owner, version, editable = owners[dist]
        try:
            module = point.load()
            source = _hash_module(module) if editable else None
            yield Plugin(owner, version, *_call_hooks(module), source=source)
        except (Exception, SystemExit) as error:
            yield Failure(owner, explain(error))


def from_file(path: Path) -> Plugin:
    """Import a Python file as a plugin that has every named part that the file defines."""
    name = f"plait_local_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise PlaitError("no such Python file. Give --plugin a path that ends in .py.", file=path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        listed, recipes = _call_hooks(module)
    except (Exception, SystemExit) as error:
        raise PlaitError(
            f"the plugin failed to load ({explain(error)}). Add --debug for the traceback.",
            file=path,
            line=_line_of(error, spec.origin),
        ) from error
    defined = [item for item in vars(module).values() if _is_named_part(item)]
    parts = dict.fromkeys([*listed, *(part for part in defined if part.__module__ == name)])
    if not parts and recipes is None:
        raise PlaitError(
            'defines no part. Give the class a name: `class Mine(Encoder, name="mine")`.', file=path
        )
    source = _hash_files([path])
    return Plugin(path.stem, "local", tuple(parts), recipes, source, path.absolute())


def from_class(part: type[Part]) -> Plugin:
    """Make a plugin of one class, such as one that a notebook defines."""
    _check(part)
    return Plugin("local", "local", (part,), source=_hash_class(part))


def _call_hooks(module: object) -> tuple[tuple[type[Part], ...], Path | None]:
    """Call one plugin's hooks. Each gets its own manager, so that names cannot clash in pluggy."""
    manager = pluggy.PluginManager("plait")
    manager.add_hookspecs(hooks)
    manager.register(module)
    manager.check_pending()  # raises if a hook's name is misspelled
    parts = tuple(part for offered in manager.hook.plait_parts() for part in offered)
    for part in parts:
        _check(part)
    return parts, next((Path(folder) for folder in manager.hook.plait_recipes()), None)


def _is_named_part(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, Part) and bool(item.name)


def _check(part: object) -> None:
    if not _is_named_part(part):
        raise PlaitError(
            f"{part!r} is not a named part. Subclass one of the kinds in plait.interfaces, "
            'with a name: `class Mine(Encoder, name="mine")`.'
        )


def _line_of(error: BaseException, file: str | None) -> int | None:
    if isinstance(error, SyntaxError):
        return error.lineno
    frames = inspect.getinnerframes(error.__traceback__) if error.__traceback__ else []
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)


def _editable(dist: metadata.Distribution) -> bool:
    origin = json.loads(dist.read_text("direct_url.json") or "{}")
    return "dir_info" in origin  # installed from a local folder, where code changes freely


def _hash_files(files: Iterable[Path]) -> str:
    return _hash(file.read_bytes() for file in files)


def _hash_module(module: ModuleType) -> str:
    """Hash a module's file, or all the files of the package that it is in."""
    file = Path(inspect.getfile(module))
    return _hash_files(sorted(file.parent.rglob("*.py")) if module.__package__ else [file])


def _hash_class(cls: type) -> str:
    """Hash a class, with the bases, functions and constants of its module that it uses.

    A notebook keeps no source for a class, so this reads the compiled code.
    """
    return _hash(piece.encode() for piece in _describe(cls, cls.__module__, set()))


def _describe(item: object, module: str, seen: set[int]) -> Iterator[str]:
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
    elif inspect.isfunction(item) and item.__module__ == module:
        used = [item.__globals__.get(name) for name in _names(item.__code__)]
        inner = [item.__code__, item.__defaults__, item.__kwdefaults__, *used]
    elif inspect.isclass(item) and item.__module__ == module and not issubclass(item, BaseModel):
        members = {name: value for name, value in vars(item).items() if name != "__firstlineno__"}
        inner = [*item.__bases__, *members, *members.values()]
    if inner:
        seen.add(id(item))
    for each in inner:
        yield from _describe(each, module, seen)


def _names(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in nested for name in _names(each))]


def _hash(pieces: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:16]
