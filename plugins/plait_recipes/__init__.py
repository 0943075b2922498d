"""The recipes and corpora that Plait ships."""

from pathlib import Path

from plait import hookimpl
from plait.interfaces import Part
from plait_recipes.quickstart.format import Quickstart
from plait_recipes.recall import Recall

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
