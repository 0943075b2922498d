"""What a recipe must know beside its own text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from plait.config.choosing import Owners
from plait.config.nodes import STAGE, Node, is_name
from plait.errors import PlaitError, suggest

if TYPE_CHECKING:
    from plait.config.recipe import Recipe


@dataclass(frozen=True)
class Setting:
    earlier: Mapping[str, "Recipe | str"] = field(default_factory=dict)
    """The stages before it, each as a recipe or, once it is trained, as a RUN."""
    folder: Path | None = None
    """The run that it is stored in."""
    owners: Owners = field(default_factory=dict)
    """The packages that its parts came from, if it is stored."""

    @property
    def stage_names(self) -> dict[str, str]:
        """What each way to name an earlier stage stands for: a RUN, or else `stage:NAME`."""
        return {
            spelling: each if isinstance(each, str) else STAGE + name
            for name, each in self.earlier.items()
            for spelling in (name, STAGE + name)
        }

    def recipe_named(self, node: Node) -> "Recipe":
        return self.recipe_of(self.stage_names.get(node.value) or node.origin.resolve(node.value))

    def recipe_of(self, source: str) -> "Recipe":
        """That of a RUN, or of `stage:NAME`."""
        from plait.runs.sources import recipe_of

        name = source.removeprefix(STAGE)
        if name != source and name in self.earlier:
            stage = self.earlier[name]
            return recipe_of(stage) if isinstance(stage, str) else stage
        if name != source or (self.earlier and not is_name(source) and not Path(source).exists()):
            name = Path(name).name
            raise PlaitError(
                f"{name!r} is no earlier stage, and no run. {suggest(name, self.earlier)}"
            )
        return recipe_of(source)
