"""The recipes and corpora that Plait ships."""

from pathlib import Path

from plait import hookimpl


@hookimpl
def plait_recipes() -> Path:
    return Path(__file__).parent
