"""A recipe: the whole description of a run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.errors import OptionError
from plait.recipe import layering, validation
from plait.recipe.choosing import Owners
from plait.recipe.layering import Overrides
from plait.recipe.nodes import Node, Origin
from plait.recipe.options import RecipeOptions
from plait.recipe.yaml_io import to_yaml


class Recipe:
    """A task, data, parts and training. It never changes: `override` returns a new one.

    Get one from `Recipe.load` or `Recipe.from_dict`. A wrong key or value is refused at once.
    """

    def __init__(self, tree: Node, name: str, owners: Owners | None = None) -> None:
        self.name = name
        self._tree = tree
        self._owners = owners or {}
        # What `init` names may yet be overridden, so it is not opened before it is needed.
        if "init" not in tree.children:
            with suppress(validation.IncompleteRecipe):
                _ = self.options

    @classmethod
    def load(cls, recipe: str | os.PathLike[str], overrides: Overrides = ()) -> "Recipe":
        """Read a YAML file or a shipped recipe, such as `translate/transformer`."""
        file = layering.locate(recipe)
        return cls(layering.overridden(layering.from_file(file), overrides), file.stem)

    @classmethod
    def from_dict(cls, sections: Mapping[str, object], name: str = "recipe") -> "Recipe":
        """What a YAML file would hold. A part may also be given as its `Options`."""
        return cls(layering.from_tree(Node.of(sections, Origin(name, str(Path.cwd())))), name)

    def override(self, overrides: Overrides) -> "Recipe":
        """A changed copy: `{"model.decoder": "gru"}`, or `["model.decoder=gru"]`."""
        return Recipe(layering.overridden(self._tree, overrides), self.name, self._owners)

    @cached_property
    def options(self) -> RecipeOptions:
        """Every section, typed, with defaults filled in and paths made absolute."""
        stored = bool(self._owners)  # then it is complete, and what it started from may be gone
        tree = self._tree if stored else layering.with_inherited(self._tree)
        return validation.validate(RecipeOptions, layering.with_task_defaults(tree), self._owners)

    def check(self) -> None:
        """Raise a PlaitError unless all the parts fit together. No data is read."""
        from plait.runs.preparing import plan

        plan(self)

    def to_dict(self) -> dict[str, Any]:
        return self.options.dump()

    def to_yaml(self) -> str:
        return to_yaml(self.to_dict())

    @contextmanager
    def _locating(self) -> Iterator[None]:
        """Give a part's refusal the file and line of the option that it blames."""
        try:
            yield
        except OptionError as error:
            raise validation.locate(self._tree, error.key, error.reason) from error

    def __repr__(self) -> str:
        return f"<Recipe {self.name}>"
