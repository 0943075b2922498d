"""Resolves a part's name to its options class while pydantic validates."""

from pathlib import PurePath
from typing import Any

from pydantic_core import PydanticCustomError

from plait.data.lines import uncompressed_name
from plait.errors import PlaitError
from plait.interfaces.options import Options, slots
from plait.interfaces.part import Part
from plait.registry.catalog import registry

Owners = dict[str, str]
"""For "kind/name", the owner that a stored run used, which settles any later tie."""


def choose(kind: type[Part], given: object, owners: Owners | None) -> Options:
    """The options of the part that `given`, a name or a mapping with `type`, describes."""
    settings = dict(given) if isinstance(given, dict) else {"type": given}
    name = settings.pop("type", None)
    if not isinstance(name, str):
        names = ", ".join(registry().parts(kind.kind))
        raise _error(f"expected a {kind.kind}'s name, or a mapping with its `type`: {names}.")
    try:
        part = registry().find(kind.kind, name, prefer=(owners or {}).get(f"{kind.kind}/{name}"))
    except PlaitError as error:
        if kind.kind == "format" and PurePath(name).suffix:
            raise _error(f"that is a file, so give its format too: {as_format(name)}.") from error
        raise _error(str(error)) from error
    return part.Options.model_validate(settings, context=owners)


def with_default_types(options: type[Options], given: Any) -> Any:
    """Drop each `null`, and let a mapping with no `type` edit the part that is the default."""
    if not isinstance(given, dict):
        return given
    declared = slots(options)
    filled = {
        name: value for name, value in given.items() if value is not None or name not in declared
    }
    for name, slot in declared.items():
        value = filled.get(name)
        if slot.options and slot.default and isinstance(value, dict) and not value.get("type"):
            default = slot.default if isinstance(slot.default, dict) else {"type": slot.default}
            filled[name] = default | {key: item for key, item in value.items() if key != "type"}
    return filled


def as_format(file: str) -> str:
    """How a recipe might name a corpus's file, for a message."""
    suffix = PurePath(uncompressed_name(file)).suffix[1:].lower()
    return f"{{type: {suffix if suffix in registry().parts('format') else 'FORMAT'}, path: {file}}}"


def _error(reason: str) -> PydanticCustomError:
    return PydanticCustomError("part", "{reason}", {"reason": reason})
