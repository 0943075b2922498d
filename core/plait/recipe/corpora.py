"""Shipped corpora in a recipe: `data: NAME`, and what is left of one when it is edited."""

from dataclasses import replace

from plait.data.lines import read_lines
from plait.data.options import DataOptions
from plait.errors import suggest
from plait.interfaces.options import FILE, slots
from plait.recipe.merging import options_at
from plait.recipe.nodes import CORPUS, Node
from plait.recipe.yaml_io import parse
from plait.registry.catalog import registry


def expand(data: Node) -> Node:
    """A corpus's name becomes its `data` mapping. Anything else stays."""
    if not isinstance(data.value, str):
        return data
    corpora = registry().corpora()
    if data.value not in corpora:
        raise data.origin.error(
            f"data: no corpus is named {data.value!r}. {suggest(data.value, corpora)} "
            "For your own files, give a mapping: `data: {train: {type: parallel, ...}}`."
        )
    file = corpora[data.value]
    origin = replace(data.origin, source=str(file), folder=f"{CORPUS}{data.value}")
    return parse("\n".join(read_lines(str(file))), origin).children["data"]


def drop_outdated(data: Node) -> Node:
    """Remove what a shipped corpus said that the user's own files have made untrue."""
    if not isinstance(data.value, dict):
        return data
    if "train" in data.value and not _reads_corpus(data.value["train"]):
        # Nobody may be scored on the test set of a corpus that they did not train on.
        for name, child in data.value.items():
            if all(map(_shipped, child.leaves())):
                data = data.with_child(name, None)
    if carved := data.value.get("split"):
        for name, size in carved.children.items():
            if name in data.value and _shipped(size):
                carved = carved.with_child(name, None)
        data = data.with_child("split", carved)
    return data


def _reads_corpus(train: Node) -> bool:
    options = options_at(train, slots(DataOptions)["train"])
    files = [name for name, slot in slots(options).items() if FILE in slot.types] if options else []
    named = [node for name, node in train.children.items() if name in files]
    return _shipped(train) and all(map(_shipped, named))


def _shipped(node: Node) -> bool:
    return node.origin.folder.startswith(CORPUS)
