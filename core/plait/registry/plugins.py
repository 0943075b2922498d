"""Loads plugins one at a time, so that a broken one takes nothing else with it."""

import importlib.util
import inspect
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pluggy

from plait.errors import PlaitError, explain
from plait.registry import hooks, sources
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
        """What changes whenever its code does."""
        return {"package": self.owner, "version": self.version, "source": self.source}


@dataclass(frozen=True)
class Failure:
    owner: str
    cause: str


def installed() -> Iterator[Plugin | Failure]:
    """Every entry point in the group `plait`, in an order that installation does not affect."""
    found = [(point.dist, point) for point in metadata.entry_points(group="plait") if point.dist]
    owners = {dist: (dist.name, dist.version, _editable(dist)) for dist, _ in found}
    for dist, point in sorted(found, key=lambda pair: (owners[pair[0]], pair[1].name)):
        owner, version, editable = owners[dist]
        try:
            module = point.load()
            source = sources.hash_module(module) if editable else None
            yield Plugin(owner, version, *_ask(module), source=source)
        except (Exception, SystemExit) as error:
            yield Failure(owner, explain(error))


def from_file(path: Path) -> Plugin:
    """Run a Python file, and offer every named part that it defines."""
    name = f"plait_local_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise PlaitError("no such Python file. Give --plugin a path that ends in .py.", file=path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        listed, recipes = _ask(module)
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
    source = sources.hash_files([path])
    return Plugin(path.stem, "local", tuple(parts), recipes, source, path.absolute())


def from_class(part: type[Part]) -> Plugin:
    """Offer one class, as from a notebook."""
    _check(part)
    return Plugin("local", "local", (part,), source=sources.hash_class(part))


def _ask(module: object) -> tuple[tuple[type[Part], ...], Path | None]:
    """Call one plugin's hooks, on a manager of its own: names cannot then clash in pluggy."""
    manager = pluggy.PluginManager("plait")
    manager.add_hookspecs(hooks)
    manager.register(module)
    manager.check_pending()  # or a misspelt hook would pass in silence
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
