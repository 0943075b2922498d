"""Merges and overrides a pipeline's stages. Each is a recipe, or the path of a trained run."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from plait.config import layering
from plait.config.layering import Edit
from plait.config.nodes import Node, next_rank
from plait.data.limits import Limits
from plait.errors import suggest

KEY = "stages"
NAME = r"\w[\w-]*"
SHARED_SECTIONS = ("device", "precision")
"""Next to `stages`, these sections apply to every stage. Any other applies to the last."""

Change = Callable[[Node], Node]


@dataclass(frozen=True)
class DerivedStage(Node):
    """A stage that extends an earlier one, and is rebuilt whenever that one changes."""

    parent: str
    changes: tuple[Change, ...]


def extend(base: Node | None, own: Node, chain: tuple[Path, ...]) -> Node:
    """Merge a recipe that has stages into the one that it extends."""
    if base is not None and KEY not in base.children:
        raise own.children[KEY].origin.error(
            "a recipe with `stages` extends only another with stages. Move `extends` into a stage."
        )
    stages = base.children[KEY].children if base else {}
    if given := own.children.get(KEY):
        if not isinstance(given.value, dict):
            raise given.origin.error("stages: expected a recipe under each stage's name.")
        for name, stage in given.children.items():
            _set(stages, name, stage, chain)
    rest = own.with_child(KEY, None).with_child("extends", None)
    for_last = {name: node for name, node in rest.children.items() if name not in SHARED_SECTIONS}
    _change(stages, _last(stages, own), _extending(replace(rest, value=for_last)))
    shared = {name: node for name, node in rest.children.items() if name in SHARED_SECTIONS}
    shared = replace(rest, value=shared).ranked(next_rank()).children
    kept = base.children if base else {}
    return Node(kept | shared | {KEY: Node(stages, own.origin)}, own.origin)


def recipes(tree: Node) -> dict[str, Node]:
    """Return each stage's recipe, including the sections that all stages share."""
    stages = tree.children[KEY].children
    for name, stage in stages.items():
        for section in SHARED_SECTIONS if isinstance(stage.value, dict) else ():
            settings = [
                each.children[section] for each in (tree, stage) if section in each.children
            ]
            latest = max(settings, key=lambda node: node.origin.rank, default=None)
            given = latest if latest and latest.value is not None else None
            stages[name] = stages[name].with_child(section, given)
    return stages


def edited(tree: Node, edits: list[Edit]) -> Node:
    stages = tree.children[KEY].children
    for key, value in edits:
        if key == (KEY,):
            raise value.origin.error("name the stage to change: stages.NAME.train.epochs=3.")
        if key[0] == KEY and len(key) == 2:
            _set(stages, key[1], value, ())
        if key in [(name,) for name in SHARED_SECTIONS]:
            tree = tree.with_child(key[0], value)
    last = _last(stages, tree)
    own: dict[str, list[Edit]] = {name: [] for name in stages}
    for key, value in edits:
        if key[0] == KEY and len(key) > 2:
            if key[1] not in stages:
                raise value.origin.error(f"no stage is named {key[1]!r}. {suggest(key[1], stages)}")
            if not isinstance(stages[key[1]].value, dict):
                raise value.origin.error(f"the stage {key[1]} is a trained run, and cannot change.")
            own[key[1]].append((key[2:], value))
        elif key[0] != KEY and key not in [(name,) for name in SHARED_SECTIONS]:
            own[last].append((key, value))
    for name in filter(own.get, own):
        _change(stages, name, partial(layering.edited, edits=own[name]))
    return tree.with_child(KEY, Node(stages, tree.origin))


def _set(stages: dict[str, Node], name: str, given: Node, chain: tuple[Path, ...]) -> None:
    """Add, change or remove a stage. One that has `extends` replaces any of its name."""
    if not re.fullmatch(NAME, name):
        raise given.origin.error(
            f"{name!r} is not a valid stage name. Use only letters, digits, _ and -."
        )
    if given.value is None:
        if stages.pop(name, None) is None:
            raise given.origin.error(f"the stage {name} is empty. Give it `extends: RECIPE`.")
    elif isinstance(given.value, str):
        stages[name] = given
    else:
        _set_recipe(stages, name, given, chain)
    if len(stages) > Limits.stages:
        raise given.origin.error(f"there are over {Limits.stages} stages. Split the pipeline.")


def _set_recipe(stages: dict[str, Node], name: str, given: Node, chain: tuple[Path, ...]) -> None:
    parent = str(given.children["extends"].value) if "extends" in given.children else name
    is_stage = parent in stages and isinstance(stages[parent].value, dict)
    base = stages[parent] if is_stage else layering.parent_of(given, chain)
    if any(each and KEY in each.children for each in (base, given)):
        raise given.origin.error(
            f"the stage {name} would have stages of its own. Extend that recipe at the top, "
            "and add stages to it."
        )
    if not is_stage:
        stages[name] = layering.extend(base, given, next_rank())
        _rebuild_derived(stages, name)
        return
    if parent != name:
        stages[name] = DerivedStage(stages[parent].value, stages[parent].origin, parent, ())
    _change(stages, name, _extending(given))


def _extending(own: Node) -> Change:
    return partial(layering.extend, own=own, rank=next_rank())


def _change(stages: dict[str, Node], name: str, change: Change) -> None:
    old = stages[name]
    new = change(old)
    if isinstance(old, DerivedStage):
        new = DerivedStage(new.value, new.origin, old.parent, (*old.changes, change))
    stages[name] = new
    _rebuild_derived(stages, name)


def _rebuild_derived(stages: dict[str, Node], parent: str) -> None:
    """Rebuild the later stages that extend `parent`, directly or not."""
    names = list(stages)
    for name in names[names.index(parent) + 1 :]:
        if isinstance(derived := stages[name], DerivedStage) and derived.parent == parent:
            new = stages[parent]
            for change in derived.changes:
                new = change(new)
            stages[name] = replace(derived, value=new.value)
            _rebuild_derived(stages, name)


def _last(stages: dict[str, Node], at: Node) -> str:
    name, stage = [("", at), *stages.items()][-1]
    if not stages or not isinstance(stage.value, dict):
        raise stage.origin.error("stages: the last must be a recipe. Give it `extends: RECIPE`.")
    return name
