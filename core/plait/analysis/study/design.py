"""What a study varies: from a study file, the command line or Python."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from plait.config import layering, validation
from plait.config.config import Config, Context
from plait.config.nodes import Node, Origin
from plait.config.yaml_io import parse
from plait.data.limits import Limits
from plait.errors import PlaitError
from plait.interfaces import Executor
from plait.loading import config_of
from plait.registry.catalog import registry
from plait.registry.options import Options, option
from plait.run import Recipe

Axes = Mapping[str, Sequence[object]] | Iterable[str]
"""The values to try by dotted key, or `KEY=A,B` texts. The first values are the baseline."""


class StudyOptions(Options):
    recipe: str = option(..., "The recipe to vary: a built-in name or a file.")
    set: dict[str, Any] = option({}, "Overrides for every arm.")
    grid: dict[str, list[Any]] = option({}, "Values by key. Every combination is an arm.")
    each: dict[str, list[Any]] = option({}, "Values by key, changed one key at a time.")
    variants: dict[str, dict[str, Any] | None] = option(
        {}, "Overrides by arm name. The key `recipe` names another recipe to start from."
    )
    seeds: int = option(3, "The number of seeds for each arm.", ge=1, le=Limits.seeds)
    metric: str | None = option(None, "The metric to compare. Default: the task's main metric.")
    split: str = option("valid", "The split to compare on: valid, test or one of `data.tests`.")
    executor: Executor.Options = option("local", "Where the jobs run: `local` or `slurm`.")


@dataclass(frozen=True)
class Variant:
    name: str
    overrides: dict[str, Node]
    recipe: Config | None = None
    """The recipe to start from, if it is not the study's."""


@dataclass(frozen=True)
class Design:
    name: str
    recipe: Config
    options: StudyOptions
    fixed: dict[str, Node] = field(default_factory=dict)
    grid: dict[str, list[Node]] = field(default_factory=dict)
    named: list[Variant] = field(default_factory=list)

    def variants(self) -> list[Variant]:
        """Return the named variants crossed with the grid. The baseline comes first."""
        axes = [[_change(key, value) for value in values] for key, values in self.grid.items()]
        axes = [self.named, *axes] if self.named else axes
        _check_size(math.prod(map(len, axes)))
        return [
            Variant(
                ", ".join(each.name for each in chosen) or "baseline",
                {key: value for each in chosen for key, value in each.overrides.items()},
                chosen[0].recipe if chosen else None,
            )
            for chosen in itertools.product(*axes)
        ]


def load_design(subject: Recipe | str | os.PathLike[str], axes: Axes) -> Design:
    """Read a study, or a recipe to vary along `axes`. A key with one value is set for every arm."""
    given = _parse_axes(axes)
    grid = {key: values for key, values in given.items() if len(values) > 1}
    fixed = {key: values[0] for key, values in given.items() if len(values) == 1}
    if isinstance(subject, Recipe):
        config = subject.config
    else:
        file = _locate(subject)
        if is_study(tree := layering.read(file)):
            tree = _resolve_extends(tree, (file.resolve(),))
            study = _from_tree(_anchor_run_paths(tree), file.stem)
            kept = {key: values for key, values in study.grid.items() if key not in fixed}
            _check_conflicts(study.named, kept | given)
            return replace(study, fixed=study.fixed | fixed, grid=kept | grid)
        config = Config(layering.from_file(file), file.stem, Context(config_of))
    name = "-".join([config.name, *(key.removeprefix("model.") for key in grid or ["seeds"])])
    return Design(name[:100], config, StudyOptions(recipe=config.name), fixed, grid)


def _check_size(arms: int) -> None:
    if arms > Limits.arms:
        raise PlaitError(
            f"this study has over {Limits.arms:,} arms. Give fewer values, or in place of a grid "
            "use `each`, which changes one key at a time."
        )


def _check_conflicts(named: list[Variant], axes: dict[str, list[Node]]) -> None:
    """Raise if a variant and an axis set the same key, since one value would be ignored."""
    for variant, key in itertools.product(named, axes):
        if key in variant.overrides:
            raise axes[key][0].origin.error(
                f"the study's arm {variant.name!r} sets {key} too. Vary it in one place."
            )


def is_study(tree: Node) -> bool:
    return any(key in tree.children for key in StudyOptions.model_fields)


def _locate(name: str | os.PathLike[str], asked_at: Origin | None = None) -> Path:
    return layering.locate(name, asked_at, registry().recipes() | registry().studies())


def _resolve_extends(tree: Node, chain: tuple[Path, ...]) -> Node:
    """Resolve `extends`. A study's keys replace its parent's, and are not merged with them."""
    if (extends := tree.children.get("extends")) is None:
        return tree
    file = _locate(str(extends.value), extends.origin)
    layering.check_link(chain, file, extends.origin)
    if not is_study(parent := layering.read(file)):
        raise extends.origin.error(
            "a study can only extend another study. Name a recipe with `recipe`."
        )
    own = tree.with_child("extends", None).children
    return replace(tree, value=_resolve_extends(parent, (*chain, file.resolve())).children | own)


def _anchor_run_paths(node: Node, key: str = "") -> Node:
    """Resolve a built-in study's `init.from` paths against the working directory."""
    if isinstance(node.value, dict):
        return replace(
            node, value={k: _anchor_run_paths(each, k) for k, each in node.value.items()}
        )
    if key in ("from", "init.from") and Path(node.origin.source) in registry().studies().values():
        return replace(node, origin=replace(node.origin, folder=str(Path.cwd())))
    return node


def _from_tree(tree: Node, name: str) -> Design:
    options = validation.validate(StudyOptions, tree)
    section = {
        key: tree.children[key].children if key in tree.children else {} for key in dict(options)
    }
    for key, values in (section["grid"] | section["each"]).items():
        if not values.value:
            raise values.origin.error(f"{key} has no values. List the baseline's first.")
    if options.each and options.variants:
        raise tree.children["each"].origin.error("give `each` or `variants`, not both.")

    _check_size(len(options.variants) or 1 + sum(len(each) - 1 for each in options.each.values()))
    named = [_named(key, node) for key, node in section["variants"].items()]
    if section["each"]:
        first = {key: values.value[0] for key, values in section["each"].items()}
        named = [Variant("baseline", first)] + [
            replace(_change(key, value), overrides=first | {key: value})
            for key, values in section["each"].items()
            for value in values.value[1:]
        ]
    grid = {key: values.value for key, values in section["grid"].items()}
    return Design(name, _recipe(tree.children["recipe"]), options, section["set"], grid, named)


def _named(name: str, node: Node) -> Variant:
    own = node.children.get("recipe")
    return Variant(name, node.with_child("recipe", None).children, _recipe(own) if own else None)


def _recipe(name: Node) -> Config:
    file = layering.locate(str(name.value), name.origin)
    return Config(layering.from_file(file), file.stem, Context(config_of))


def _parse_axes(axes: Axes) -> dict[str, list[Node]]:
    found = {}
    if isinstance(axes, Mapping):
        for key, values in axes.items():
            several = isinstance(values, list | tuple | range | np.ndarray)
            listed = [  # a range may be huge, and one value over the limit is enough to raise
                value.item() if isinstance(value, np.generic) else value
                for value in (values[: Limits.arms + 1] if several else [values])
            ]
            found[key] = Node.of(listed, Origin(f"axis {key}", str(Path.cwd()))).value
    else:
        for text in [axes] if isinstance(axes, str) else axes:
            key, _, values = text.partition("=")
            if (key := key.strip()) in found:
                raise PlaitError(f"{key} is given twice. List all its values once: {key}=A,B.")
            found[key] = parse(
                f"[{values}]", Origin(f"axis {text}", str(Path.cwd())), lines=False
            ).value
    for key, nodes in found.items():
        if not nodes:
            raise PlaitError(f"{key!r} has no values. Write KEY=A,B: model.decoder.type=gru,lstm.")
    return found


def _change(key: str, value: Node) -> Variant:
    return Variant(f"{key.removeprefix('model.')}={_as_typed(value)}", {key: value})


def _as_typed(node: Node) -> str:
    """Format a value in YAML's flow style, with each scalar as it was typed, such as `1.10`."""
    if isinstance(node.value, dict):
        return "{" + ", ".join(f"{k}: {_as_typed(v)}" for k, v in node.value.items()) + "}"
    if isinstance(node.value, list):
        return "[" + ", ".join(map(_as_typed, node.value)) + "]"
    return node.text or (node.value if isinstance(node.value, str) else json.dumps(node.value))
