"""Which code and files a result came from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait.config.differences import settings
from plait.data.cache import digest
from plait.data.named import files_in, hash_file
from plait.interfaces.options import Options, slots
from plait.interfaces.part import Part
from plait.registry.catalog import registry


def parts_used(options: Options) -> dict[str, dict[str, Any]]:
    """For each "kind/name" that bears on the result: its package, version and source hash."""
    return {
        f"{part.kind}/{part.name}": registry().plugin_of(part).identity()
        for part in _parts(options)
    }


def files_named(options: Options) -> dict[str, list[str]]:
    """What each file option names, by its key. Corpora and tokenizers are left out."""
    return {
        ".".join((*key, name)): files
        for key, nested in options.walk()
        if key[:1] not in [("data",), ("tokenizer",), ("target_tokenizer",)]
        for name, files in files_in(nested).items()
        if not slots(type(nested))[name].neutral
    }


def files_used(options: Options) -> dict[str, str]:
    """A hash for each of `files_named`. Corpora and tokenizers have fingerprints of their own."""
    return {key: digest([*map(content_of, files)]) for key, files in files_named(options).items()}


def content_of(file: str) -> list[str]:
    """A folder counts by its weights, or else by all that it holds. A name counts as itself."""
    from plait.runs.folder import last_stage

    path = last_stage(Path(file))
    files = sorted(path.glob("*.safetensors")) or sorted([path, *path.rglob("*")])
    return [hash_file(each) for each in files if each.is_file()] or [file]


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
