"""A pipeline's tree: a recipe for each stage, or the run that stands for one."""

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
FOR_ALL = ("device", "precision")
"""Beside `stages`, these sections are for every stage. Any other is for the last."""

Change = Callable[[Node], Node]


@dataclass(frozen=True)
class Heir(Node):
    """A stage that extends an earlier one. It is made again from that, whenever that changes."""

    parent: str
    changes: tuple[Change, ...]


def laid_over(base: Node | None, own: Node, chain: tuple[Path, ...]) -> Node:
    """A recipe with stages, over the one that it extends."""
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
    loose = {name: node for name, node in rest.children.items() if name not in FOR_ALL}
    _change(stages, _last(stages, own), _laying(replace(rest, value=loose)))
    shared = {name: node for name, node in rest.children.items() if name in FOR_ALL}
    shared = replace(rest, value=shared).ranked(next_rank()).children
    kept = base.children if base else {}
    return Node(kept | shared | {KEY: Node(stages, own.origin)}, own.origin)


def recipes(tree: Node) -> dict[str, Node]:
    """Each stage, with the sections that are for all."""
    stages = tree.children[KEY].children
    for name, stage in stages.items():
        for section in FOR_ALL if isinstance(stage.value, dict) else ():
            said = [each.children[section] for each in (tree, stage) if section in each.children]
            latest = max(said, key=lambda node: node.origin.rank, default=None)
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
        if key in [(name,) for name in FOR_ALL]:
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
        elif key[0] != KEY and key not in [(name,) for name in FOR_ALL]:
            own[last].append((key, value))
    for name in filter(own.get, own):
        _change(stages, name, partial(layering.edited, edits=own[name]))
    return tree.with_child(KEY, Node(stages, tree.origin))


def _set(stages: dict[str, Node], name: str, given: Node, chain: tuple[Path, ...]) -> None:
    """Add, change or remove a stage. One that has `extends` replaces any of its name."""
    if not re.fullmatch(NAME, name):
        raise given.origin.error(
            f"{name!r} is to name a stage's folder, so use only letters, digits, _ and -."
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
        stages[name] = layering.laid_over(base, given, next_rank())
        _pass_on(stages, name)
        return
    if parent != name:
        stages[name] = Heir(stages[parent].value, stages[parent].origin, parent, ())
    _change(stages, name, _laying(given))


def _laying(own: Node) -> Change:
    return partial(layering.laid_over, own=own, rank=next_rank())


def _change(stages: dict[str, Node], name: str, change: Change) -> None:
    old = stages[name]
    new = change(old)
    if isinstance(old, Heir):
        new = Heir(new.value, new.origin, old.parent, (*old.changes, change))
    stages[name] = new
    _pass_on(stages, name)


def _pass_on(stages: dict[str, Node], parent: str) -> None:
    """Make the later stages that extend `parent` again, and theirs."""
    names = list(stages)
    for name in names[names.index(parent) + 1 :]:
        if isinstance(heir := stages[name], Heir) and heir.parent == parent:
            new = stages[parent]
            for change in heir.changes:
                new = change(new)
            stages[name] = replace(heir, value=new.value)
            _pass_on(stages, name)


def _last(stages: dict[str, Node], at: Node) -> str:
    name, stage = [("", at), *stages.items()][-1]
    if not stages or not isinstance(stage.value, dict):
        raise stage.origin.error("stages: the last must be a recipe. Give it `extends: RECIPE`.")
    return name
