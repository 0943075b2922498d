"""The hooks that a plugin module implements."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from plait.registry.part import Part

hookspec = pluggy.HookspecMarker("plait")
hookimpl = pluggy.HookimplMarker("plait")
"""Marks a plugin's `plait_parts` or `plait_recipes` function."""


@hookspec
def plait_parts() -> Iterable[type["Part"]]:  # type: ignore[empty-body]
    """The part classes that this plugin offers, of any kinds."""


@hookspec
def plait_recipes() -> Path:  # type: ignore[empty-body]
    """A folder of recipes, each named by its path there, with any `corpora` and `studies`."""
