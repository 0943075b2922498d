"""Builds a recipe's tree from its layers: parents, the file itself, then overrides."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from plait.config import corpora, init, yaml_io
from plait.config.merging import assign, merge, options_at
from plait.config.nodes import Node, Origin, expand_home, next_rank
from plait.config.options import ROOT, RecipeOptions
from plait.data.in_memory import with_files
from plait.data.limits import Limits
from plait.errors import Key, PlaitError, suggest
from plait.interfaces import Task
from plait.registry.catalog import registry
from plait.registry.options import as_format, slots

Overrides = Mapping[str, object] | Iterable[str]
"""Values by dotted key, or `KEY=VALUE` texts whose values are YAML."""
Edit = tuple[Key, Node]


def locate(
    name: str | os.PathLike[str],
    asked_at: Origin | None = None,
    shipped: Mapping[str, Path] | None = None,
) -> Path:
    """A recipe's file: a path, or else a name among `shipped`, by default the shipped recipes."""
    path = Path(asked_at.folder if asked_at else "", expand_home(name))
    if path.is_file():
        return path
    shipped = shipped or registry().recipes()
    if str(name) in shipped:
        return shipped[str(name)]
    nearby = [str(Path(name).parent / file.name) for file in path.parent.glob("*.y*ml")]
    message = f"{str(name)!r} is neither a recipe file nor a shipped recipe. "
    is_study = str(name) in registry().studies()
    message += (
        "It is a study: give it to `plait ablate`."
        if is_study
        else suggest(name, [*shipped, *nearby])
    )
    raise asked_at.error(message) if asked_at else PlaitError(message)


def read(path: Path) -> Node:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".jsonl", ".conll", ".conllu"):
        raise PlaitError(
            "is a corpus, and a recipe is wanted here. Give one, and name the file after it: "
            f"'data={{train: {as_format(str(path))}}}'.",
            file=path,
        )
    return yaml_io.read(path, Origin(str(path), str(path.absolute().parent), line=1))


def from_file(path: Path, children: tuple[Path, ...] = ()) -> Node:
    return from_tree(read(path), (*children, path.resolve()))


def from_tree(own: Node, chain: tuple[Path, ...] = ()) -> Node:
    """Lay a recipe over the one that it extends. `chain` lists the files that led here."""
    from plait.config import stages  # each of which is layered here

    base = parent_of(own, chain)
    if any(each and stages.KEY in each.children for each in (base, own)):
        return stages.laid_over(base, own, chain)
    return laid_over(base, own, next_rank())


def parent_of(own: Node, chain: tuple[Path, ...]) -> Node | None:
    if not isinstance(own.value, dict):
        raise own.origin.error(
            "a recipe is a mapping of sections. Begin with `extends: translate/transformer`."
        )
    if not (extends := own.value.get("extends")) or extends.value is None:
        return None
    if not isinstance(extends.value, str):
        raise extends.origin.error("extends: expected one shipped name or one file.")
    parent = locate(extends.value, extends.origin)
    check_link(chain, parent, extends.origin)
    return from_file(parent, chain)


def check_link(chain: tuple[Path, ...], parent: Path, extends: Origin) -> None:
    """Refuse to add `parent` to a chain of `extends` that has it already, or is long enough."""
    if parent.resolve() in chain:
        cycle = " → ".join(file.name for file in (*chain, parent))
        raise extends.error(f"extends goes round in a cycle ({cycle}). Remove one link.")
    if len(chain) >= Limits.extends:
        raise extends.error(f"extends leads through over {Limits.extends} files. Join some.")


def laid_over(base: Node | None, own: Node, rank: int) -> Node:
    own = own.with_child("extends", None).ranked(rank)
    if "data" in own.value:  # `data` replaces the parent's whole
        own = own.with_child("data", corpora.expand(own.value["data"]))
        base = base and base.with_child("data", None)
    return replace(merge(base, own, ROOT) or own, origin=own.origin)


def overridden(tree: Node, overrides: Overrides) -> Node:
    from plait.config import stages

    apply = stages.edited if stages.KEY in tree.children else edited
    return apply(tree, edits_in(overrides))


def edited(tree: Node, edits: list[Edit]) -> Node:
    # A replacement applies before the edits beneath it, and a change of type in between.
    edits = sorted(edits, key=lambda edit: len(edit[0]) - (edit[0][-1] == "type") / 2)
    data = tree.children.get("data")
    for key, value in edits:
        if key == ("data",):
            tree, value = tree.with_child("data", None), corpora.expand(value)
        elif len(key) > 1 and not ("init" in tree.value and key[0] in init.TOKENIZERS):
            tree = tree.with_child(key[0], with_task_defaults(tree).children.get(key[0]))
        tree = assign(tree, key, value, ROOT) or tree
        if key == ("data",):
            data = tree.children.get("data")
    if data and "data" in tree.value:
        tree = tree.with_child("data", corpora.drop_outdated(data, tree.value["data"]))
    return tree


def with_task_defaults(tree: Node) -> Node:
    """Lay the recipe over the sections that its task supplies."""
    named = tree.children.get("task")
    options = named and options_at(named, slots(RecipeOptions)["task"])
    if not (named and options and options.part and issubclass(options.part, Task)):
        return tree
    return _over(options.part.defaults, named.origin, tree)


def with_inherited(tree: Node, recipe_of: init.Lookup) -> Node:
    """Lay the recipe over the parts of the run that it starts from."""
    node = tree.children.get("init")
    return _over(init.inherited(node, recipe_of), node.origin, tree) if node else tree


def _over(sections: Mapping[str, object], origin: Origin, tree: Node) -> Node:
    defaults = merge(None, Node.of(sections, origin), ROOT)
    return replace(merge(defaults, tree, ROOT) or tree, origin=tree.origin)


def edits_in(overrides: Overrides) -> list[Edit]:
    batch = Origin("", str(Path.cwd()))
    if isinstance(overrides, Mapping):
        overrides = with_files(overrides)
        nodes = {
            key: Node.of(value, replace(batch, source=f"override {key}"))
            for key, value in overrides.items()
        }
    else:
        nodes = {}
        for text in [overrides] if isinstance(overrides, str) else overrides:
            key, equals, value = text.partition("=")
            if not equals:
                raise PlaitError(f"{text!r} is not an override. Write KEY=VALUE: train.epochs=3.")
            origin = replace(batch, source=f"override {text:.200}")
            nodes[key.strip()] = _parse_override(key.strip(), value, origin)
    for key, node in nodes.items():
        if key.count(".") >= Limits.recipe_nesting:
            raise node.origin.error(f"the key is over {Limits.recipe_nesting} levels deep.")
    return [(tuple(key.split(".")), node.ranked(batch.rank)) for key, node in nodes.items()]


def _parse_override(key: str, value: str, origin: Origin) -> Node:
    """A value that is not YAML, such as `[a-z]+`, may still suit an option that takes text."""
    try:
        return yaml_io.parse(value, origin, lines=False)
    except PlaitError as error:
        if not value.strip() or re.fullmatch(r"[^.]*|stages(\.[^.]*){1,2}", key):  # a section
            raise
        return Node(value.strip(), origin, syntax_error=error)
