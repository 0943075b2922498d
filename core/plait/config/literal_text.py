"""Gives an option that wants text the text that was typed, whatever YAML made of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from plait.config.nodes import Node


def as_typed(node: Node, annotation: object, *, is_file: bool = False) -> Node:
    """`node`, with `01`, `1.10` or `a: b` as text wherever the annotation asks for text.

    Raises the node's syntax error, if it has one and text will not do.
    """
    members = list(_members(annotation))
    if node.syntax_error is not None and str not in members:
        raise node.syntax_error
    for member in members:
        origin, arguments = get_origin(member), get_args(member)
        if isinstance(node.value, list) and origin in (list, tuple, Sequence) and arguments:
            items = [as_typed(each, arguments[0], is_file=is_file) for each in node.value]
            return replace(node, value=items)
        if isinstance(node.value, dict) and origin in (dict, Mapping) and arguments:
            entries = {key: as_typed(each, arguments[1]) for key, each in node.value.items()}
            return replace(node, value=entries)
    if node.text is None or str not in members or _is_meant(node, members, is_file):
        return node
    return replace(node, value=node.text)


def item_annotation(annotation: object) -> object:
    """The annotation of a list's items."""
    lists = (each for each in _members(annotation) if get_origin(each) is list)
    return next((get_args(each)[0] for each in lists), Any)


def _is_meant(node: Node, members: list[object], is_file: bool) -> bool:
    """Whether the value that YAML found stands, in an option that also takes text."""
    value = node.value
    if isinstance(value, list):  # `[UNK]` is a token and `[a-z]` a pattern, but neither is a file
        return list in members or is_file or len(value) > 1
    if type(value) is int:  # column 2, but the column named 02
        return float in members or (int in members and str(value) == node.text)
    return type(value) in members


def _members(annotation: Any) -> Iterator[object]:
    """The alternatives of a union."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _members(argument)
    else:
        yield annotation
