"""The rules by which a child recipe, or an override, changes a recipe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from plait.config.nodes import Node, Origin
from plait.errors import Key, PlaitError
from plait.messages import notice
from plait.registry.catalog import registry
from plait.registry.options import FILE, Options, Overlay, Slot, slot_of, slots

_UNDECLARED = Slot(None, False, frozenset(), None, False, annotation=str | int | list[str | int])
"""An option that a part accepts without declaring it, as a table's format accepts columns."""


def merge(base: Node | None, new: Node, slot: Slot | None) -> Node | None:
    """Merge `new` into `base`, for the option that `slot` describes. None means the default."""
    if new.value is None:
        return None
    if slot is None:
        return new
    new = _restore_text(new, slot.annotation, is_file=FILE in slot.types)
    if slot.options is None:
        return new
    if slot.many:
        items = new.value if isinstance(new.value, list) else [new]
        return replace(new, value=[merge(None, item, item_slot(slot)) or item for item in items])
    if issubclass(slot.options, Overlay):  # its nulls and types refer to the section around it
        return new
    if not isinstance(new.value, dict):
        is_name = slot.options.part and isinstance(new.value, str)
        return Node({"type": new}, new.origin) if is_name else new
    base = base and _number_as_part(base, slot)
    result = base if base and isinstance(base.value, dict) else replace(new, value={})
    if "type" in new.value and new.value["type"].value != _type_of(result, slot):
        result = replace(new, value={"type": new.value["type"]})
    options = options_at(result, slot)
    for name, child in new.value.items():
        merged = merge(result.value.get(name), child, _slot(options, name))
        result = _set(result, name, merged, child.origin, options)
    return result


def assign(
    base: Node | None, key: Key, new: Node, slot: Slot | None, above: Key = ()
) -> Node | None:
    """Return `base` with the override `key=new` applied."""
    if not key:
        return merge(base, new, slot)
    name, here = key[0], (*above, key[0])
    if base is None:
        base = Node({}, new.origin)
        if slot and slot.many:
            base = merge(None, Node.of(slot.default or [], new.origin), slot) or base
    if isinstance(base.value, list):
        if name not in base.children:
            raise new.origin.error(
                f"{'.'.join(above)} is a list of {len(base.value)}, with no item {name!r}. "
                "Give a number from 0, or set the whole list."
            )
        item = assign(base.children[name], key[1:], new, slot and item_slot(slot), here)
        return replace(base, value=list(base.with_child(name, item).value.values()))
    base = _number_as_part(base, slot)
    if not isinstance(base.value, dict):
        raise new.origin.error(f"{'.'.join(above)} is a single value, with no {name!r} in it.")
    if key == ("type",) and slot and slot.options and slot.options.part:
        return _retype(base, new, slot, above)
    if slot and slot.options and issubclass(slot.options, Overlay):
        if name in base.children:
            base = base.with_child(
                name, _number_as_part(base.children[name], _slot(slot.options, name))
            )
        return _assign_as_written(base, key, new)
    options = options_at(base, slot)
    child = assign(base.value.get(name), key[1:], new, _slot(options, name), here)
    return _set(base, name, child, new.origin, options)


def _number_as_part(node: Node, slot: Slot | None) -> Node:
    """Write `feed_forward: 512` as the part that it stands for, so that it can be edited."""
    name = slot and slot.options and slot.options.number_option
    return replace(node, value={name: node}) if name and type(node.value) is int else node


def _assign_as_written(base: Node | None, key: Key, new: Node) -> Node:
    """Set a value in an `Overlay`, which must keep a `null` in order to reset an option."""
    if not key:
        if not (base and isinstance(base.value, dict) and isinstance(new.value, dict)):
            return new
        before, after = base.plain().get("type"), new.plain().get("type")
        if after and after != before:
            return new
        for name, child in new.value.items():
            base = _assign_as_written(base, (name,), child)
        return base
    if base is None or not isinstance(base.value, dict):
        named = {"type": base} if base and isinstance(base.value, str) else {}
        base = Node(named, new.origin)
    return base.with_child(key[0], _assign_as_written(base.value.get(key[0]), key[1:], new))


def options_at(node: Node, slot: Slot | None) -> type[Options] | None:
    """Return the class that validates `node`, or None if it names no known part."""
    if slot is None or slot.options is None or slot.options.part is None:
        return slot.options if slot else None
    try:
        return registry().find(slot.options.part.kind, str(_type_of(node, slot))).Options
    except PlaitError:
        return None


def _retype(base: Node, new: Node, slot: Slot, key: Key) -> Node:
    """Change a part's type, and keep the options that both types declare."""
    result = replace(base.with_child("type", merge(None, new, None)), origin=new.origin)
    options = options_at(result, slot)
    if options is None or _type_of(result, slot) == _type_of(base, slot):
        return result
    dropped = [name for name in base.value if name != "type" and name not in slots(options)]
    if dropped:
        notice(f"{'.'.join(key)}: {new.value} does not take {', '.join(dropped)}; dropped.")
    return replace(result, value={k: v for k, v in result.value.items() if k not in dropped})


def _set(
    parent: Node, name: str, child: Node | None, origin: Origin, options: type[Options] | None
) -> Node:
    if child is None:
        if options and name not in slots(options) and name not in parent.value:
            return parent.with_child(name, Node(None, origin))  # validation reports the typo
        return replace(parent.with_child(name, None), origin=origin)
    if options:
        alternatives = options.alternatives if name in options.alternatives else ()
        for other in (*alternatives, *options.supersedes.get(name, ())):
            if other in parent.value and parent.value[other].origin.rank < origin.rank:
                parent = parent.with_child(other, None)
    return parent.with_child(name, child)


def _type_of(node: Node, slot: Slot) -> object:
    if "type" in node.children:
        return node.children["type"].value
    if slot.default is None and slot.options and slot.options.part:
        return slot.options.part.default_name
    return slot.default.get("type") if isinstance(slot.default, dict) else slot.default


def _slot(options: type[Options] | None, name: str) -> Slot | None:
    if options is None:
        return None
    takes_any = options.model_config.get("extra") == "allow"
    return slot_of(options, name) or (_UNDECLARED if takes_any else None)


def item_slot(slot: Slot) -> Slot:
    item = _item_annotation(slot.annotation)
    return replace(slot, many=False, default=None, annotation=item)


def _restore_text(node: Node, annotation: object, *, is_file: bool = False) -> Node:
    """Return `node`, with `01`, `1.10` or `a: b` as text wherever the annotation is a string.

    Raise the node's syntax error, if it has one and the option does not take text.
    """
    members = list(_union_members(annotation))
    if node.syntax_error is not None and str not in members:
        raise node.syntax_error
    for member in members:
        origin, arguments = get_origin(member), get_args(member)
        if isinstance(node.value, list) and origin in (list, tuple, Sequence) and arguments:
            items = [_restore_text(each, arguments[0], is_file=is_file) for each in node.value]
            return replace(node, value=items)
        if isinstance(node.value, dict) and origin in (dict, Mapping) and arguments:
            entries = {key: _restore_text(each, arguments[1]) for key, each in node.value.items()}
            return replace(node, value=entries)
    if node.text is None or str not in members or _keeps_parsed_value(node, members, is_file):
        return node
    return replace(node, value=node.text)


def _item_annotation(annotation: object) -> object:
    """Return the annotation of a list's items."""
    lists = (each for each in _union_members(annotation) if get_origin(each) is list)
    return next((get_args(each)[0] for each in lists), Any)


def _keeps_parsed_value(node: Node, members: list[object], is_file: bool) -> bool:
    """Return whether to keep the value that YAML parsed, for an option that also takes text."""
    value = node.value
    if isinstance(value, list):  # `[UNK]` is a token and `[a-z]` a pattern, but neither is a file
        return list in members or is_file or len(value) > 1
    if type(value) is int:  # column 2, but the column named 02
        return float in members or (int in members and str(value) == node.text)
    return type(value) in members


def _union_members(annotation: Any) -> Iterator[object]:
    """Yield the members of a union, or any other annotation itself."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _union_members(argument)
    else:
        yield annotation
