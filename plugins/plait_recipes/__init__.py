"""Registers the shipped recipes, and the formats of the two generated corpora."""

from pathlib import Path

from plait import hookimpl
from plait.interfaces import Part
from plait_recipes.formats import Quickstart, Recall

__all__ = ["Quickstart", "Recall"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Quickstart, Recall]


@hookimpl
def plait_recipes() -> Path:
    """Return the repository's `recipes` folder, which a wheel holds inside this package."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "recipes"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "recipes"
