"""What sets arms apart that a run's folder passes over, since it may change when a run resumes."""

from pathlib import Path
from typing import Any

from plait import fingerprints
from plait.config.differences import differences, show_value
from plait.config.options import RecipeOptions
from plait.data.cache import digest
from plait.fingerprints import content_hashes
from plait.registry.options import FILE, files_in, slots

_SPEED = "batch_tokens"
"""The one option of a task that changes neither what is learned nor how it scores."""


def all_differences(old: RecipeOptions, new: RecipeOptions) -> list[str]:
    """`differences`, and those in the files named and in how the task scores."""
    lines = {line.partition(":")[0]: line for line in differences(old, new)}
    before, after = (_files(each) | _scoring(each) for each in (old, new))
    for key in before | after:
        if before.get(key) != after.get(key):
            line = f"{key}: {show_value(before.get(key))} → {show_value(after.get(key))}"
            lines[key] = line.replace(f"{Path.cwd()}/", "") if Path.cwd().name else line
    return list(lines.values())


def scoring_hash(options: RecipeOptions) -> str:
    """Changes with the task's options that teach nothing but may score, and with their files."""
    stated = fingerprints.non_default(options.task, neutral=True)
    stated.pop(_SPEED, None)
    files = {name: [*map(content_hashes, named)] for name, named in files_in(options.task).items()}
    return digest(stated, files)


def _scoring(options: RecipeOptions) -> dict[str, Any]:
    declared = slots(type(options.task))
    return {
        f"task.{name}": value
        for name, value in options.task.dump().items()
        if name in declared and declared[name].neutral and name != _SPEED
    }


def _files(options: RecipeOptions) -> dict[str, Any]:
    return {
        ".".join((*key, name)): files
        for key, nested in options.walk()
        for name, slot in slots(type(nested)).items()
        if FILE in slot.types and (files := getattr(nested, name))
    }
