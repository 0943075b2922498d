"""A recipe: the whole description of a run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.config import layering, stages, validation
from plait.config.layering import Overrides
from plait.config.nodes import Node, Origin
from plait.config.options import RecipeOptions
from plait.config.setting import Setting
from plait.config.yaml_io import to_yaml
from plait.errors import OptionError
from plait.registry.catalog import registry


class Recipe:
    """A task, data, parts and training. It never changes: `override` returns a new one.

    Get one from `Recipe.load` or `Recipe.from_dict`. A wrong key or value is refused at once.
    One with `stages` is a pipeline, and its `options` are those of the last.
    """

    def __init__(self, tree: Node, name: str, setting: Setting | None = None) -> None:
        self.name = name
        self._tree = tree
        self._setting = setting or Setting()
        self._stages: dict[str, Recipe | str] = {}
        if stages.KEY in tree.children:
            for key, stage in stages.recipes(tree).items():
                self._stages[key] = (
                    stage.origin.resolve(stage.value)
                    if isinstance(stage.value, str)
                    else Recipe(stage, key, Setting(earlier=dict(self._stages)))
                )
        # What `init` names may yet be overridden, so it is not opened before it is needed.
        elif "init" not in tree.children:
            with suppress(validation.IncompleteRecipe):
                _ = self.options

    @classmethod
    def load(cls, recipe: str | os.PathLike[str], overrides: Overrides = ()) -> "Recipe":
        """Read a YAML file or a shipped recipe, such as `translate/transformer`."""
        file = layering.locate(recipe)
        tree = layering.overridden(layering.from_file(file), overrides)
        # A shipped pipeline is named in full, since its backbone's recipe may end in the same word.
        in_full = stages.KEY in tree.children and registry().recipes().get(str(recipe)) == file
        return cls(tree, str(recipe).replace("/", "-") if in_full else file.stem)

    @classmethod
    def from_dict(cls, sections: Mapping[str, object], name: str = "recipe") -> "Recipe":
        """What a YAML file would hold. A part may also be given as its `Options`."""
        return cls(layering.from_tree(Node.of(sections, Origin(name, str(Path.cwd())))), name)

    def override(self, overrides: Overrides) -> "Recipe":
        """A changed copy: `{"model.decoder": "gru"}`, or `["model.decoder=gru"]`."""
        return Recipe(layering.overridden(self._tree, overrides), self.name, self._setting)

    @cached_property
    def options(self) -> RecipeOptions:
        """Every section, typed, with defaults filled in and paths made absolute."""
        if self._stages:
            return self._last.options
        tree, setting = self._tree, self._setting
        if setting.folder is None:  # a stored one is complete, and its `init` may be gone
            tree = layering.with_inherited(tree, setting.recipe_named)
        tree = layering.with_task_defaults(tree)
        return validation.validate(RecipeOptions, tree, setting.owners, setting.stage_names)

    def check(self) -> None:
        """Raise a PlaitError unless all the parts fit together. No data is read."""
        from plait.runs.preparing import plan

        plan(self)

    def describe_data(self) -> dict[str, Any]:
        """Read and tokenise the corpus, and give the figures that `plait data --json` prints."""
        from plait.preview.describing import describe

        return describe(self)

    def to_dict(self) -> dict[str, Any]:
        if not self._stages:
            return self.options.dump()
        return {
            stages.KEY: {
                name: each if isinstance(each, str) else each.to_dict()
                for name, each in self._stages.items()
            }
        }

    def to_yaml(self) -> str:
        return to_yaml(self.to_dict())

    @property
    def _last(self) -> "Recipe":
        """A pipeline's last stage, or any other recipe itself."""
        last = [self, *self._stages.values()][-1]
        assert isinstance(last, Recipe)
        return last

    def _after(self, trained: Mapping[str, str]) -> "Recipe":
        """This stage, now that earlier ones lie in these folders."""
        earlier = {**self._setting.earlier, **trained}
        return Recipe(self._tree, self.name, replace(self._setting, earlier=earlier))

    @contextmanager
    def _locating(self) -> Iterator[None]:
        """Give a part's refusal the file and line of the option that it blames."""
        try:
            yield
        except OptionError as error:
            raise validation.locate(self._tree, error.key, error.reason) from error

    def __repr__(self) -> str:
        return f"<Recipe {self.name}>"
