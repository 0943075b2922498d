"""Which code a result came from."""

from collections.abc import Iterator
from typing import Any

from plait.data.cache import digest
from plait.interfaces.options import Options, slots
from plait.interfaces.part import Part
from plait.recipe.differences import settings
from plait.registry.catalog import registry


def parts_used(options: Options) -> dict[str, dict[str, Any]]:
    """For each "kind/name" that bears on the result: its package, version and source hash."""
    used = {}
    for part in _parts(options):
        plugin = registry().plugin_of(part)
        used[f"{part.kind}/{part.name}"] = {
            "package": plugin.owner,
            "version": plugin.version,
            "source": plugin.source,
        }
    return used


def cache_key(options: Options, *more: object) -> str:
    """Changes whenever the options, the code behind them or `more` do. Files do not count."""
    return digest(settings(options), parts_used(options), more)


def _parts(options: Options) -> Iterator[type[Part]]:
    if options.part:
        yield options.part
    for name, slot in slots(type(options)).items():
        if slot.options and not slot.neutral and (value := getattr(options, name)):
            for nested in value if slot.many else [value]:
                yield from _parts(nested)
