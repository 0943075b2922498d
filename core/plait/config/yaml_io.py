"""Converts between YAML 1.2 and nodes. Only plain data is read: a recipe never runs code."""

import io
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel import yaml
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from plait.config.nodes import Node, Origin
from plait.data.limits import Limits
from plait.data.lines import read_lines
from plait.errors import PlaitError

_EMPTY = "there is no value here. Give one, remove the key, or write null for the default."
_TAG = "tag:yaml.org,2002:"
# A value on the command line has no comments, anchors, tags or blocks. While it is parsed,
# private-use characters stand in for the characters that would start them.
_INDICATOR = re.compile(r"[#&*!@`%|>?]|-(?![^\s,\]}])")
_PRIVATE_USE = 0x10FF00
_RESTORE = {_PRIVATE_USE + code: code for code in range(128)}


def read(file: Path, origin: Origin) -> Node:
    lines, size = [], 0
    for line in read_lines(file):
        lines.append(line)
        if (size := size + len(line) + 1) > Limits.recipe_characters:
            raise origin.error(
                f"is over {Limits.recipe_characters:,} characters long, too long for a recipe. "
                "If it is a corpus, name it in a recipe's `data`."
            )
    return parse("\n".join(lines), origin)


def parse(text: str, origin: Origin, *, lines: bool = True) -> Node:
    """Read one document. With `lines` it is a file, and each node's origin gets its line."""
    return _Reader(text, origin, lines).read()


def to_yaml(data: dict[str, Any]) -> str:
    writer = yaml.YAML(typ="safe", pure=True)
    writer.Representer = _EscapingRepresenter
    writer.default_flow_style = False
    writer.width = 1000
    writer.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    writer.dump(data, text)
    return text.getvalue()


class _EscapingRepresenter(SafeRepresenter):
    """Escapes line breaks and invisible characters, some of which would be read back as spaces."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def _hide_indicators(text: str) -> str:
    return _INDICATOR.sub(lambda found: chr(_PRIVATE_USE + ord(found[0])), text)


class _TooLarge(Exception):
    pass


class _CountingComposer(Composer):
    """Stops at the size limit, since parsing the whole of a large document takes minutes."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += index is not None or not isinstance(parent, yaml.MappingNode)  # or a key
        if self.values > Limits.recipe_values:
            raise _TooLarge
        return super().compose_node(parent, index)


@lru_cache(maxsize=64)
def _composed(text: str) -> Any:
    """Parse YAML, with a cache, since a study reads each recipe often. Do not mutate the result."""
    reader = yaml.YAML(typ="safe", pure=True)
    reader.Composer = _CountingComposer
    return reader.compose(text)


class _Reader:
    def __init__(self, text: str, origin: Origin, lines: bool) -> None:
        self.text, self.origin, self.lines = text, origin, lines
        self.inline = not lines and "\n" not in text
        self.yaml = yaml.YAML(typ="safe", pure=True)
        self.values = self.characters = 0

    def read(self) -> Node:
        try:
            root = _composed(_hide_indicators(self.text) if self.inline else self.text)
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from error
        except YAMLError as error:
            line = self.text.count("\n", 0, getattr(error, "position", 0))
            raise self._at(line).error(
                f"not valid YAML: {str(error).splitlines()[0]}. Remove that character."
            ) from error
        except (RecursionError, _TooLarge):
            raise self._too_large(self.origin) from None
        if root is None and not self.lines:
            raise self.origin.error(_EMPTY)
        return Node(None, self.origin) if root is None else self._convert(root, 0)

    def _convert(self, node: Any, depth: int) -> Node:
        origin = self._at(node.start_mark.line)
        self.values += 1
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if (
            self.values > Limits.recipe_values
            or self.characters > Limits.recipe_characters
            or depth > Limits.recipe_nesting
        ):
            raise self._too_large(origin)
        tag = str(node.tag).removeprefix(_TAG)
        if tag == "map" and isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth), origin, text=self._source(node))
        if tag == "seq" and isinstance(node, yaml.SequenceNode):
            items = [self._convert(item, depth + 1) for item in node.value]
            return Node(items, origin, text=self._source(node))
        if isinstance(node, yaml.ScalarNode):
            text = self._scalar(node)
            if tag in ("str", "timestamp", "value", "merge", "yaml"):
                return Node(text, origin)
            if tag in ("int", "float", "bool", "null"):
                try:
                    return Node(self.yaml.constructor.construct_object(node), origin, text=text)
                except (ValueError, KeyError, IndexError):  # such as `0x_`
                    return Node(text, origin)
        raise origin.error(f"the tag {tag!r} is not allowed: a recipe is plain data. Remove it.")

    def _scalar(self, node: Any) -> str:
        return str(node.value.translate(_RESTORE) if self.inline else node.value)

    def _source(self, node: Any) -> str | None:
        """Return the text of a mapping or list that may have been meant as text, such as `a: b`."""
        start, end = node.start_mark, node.end_mark
        is_pair = isinstance(node, yaml.MappingNode) and len(node.value) == 1
        if is_pair and not self.text.startswith("{", start.index):
            end = node.value[0][1].end_mark  # a block's own end lies on the next line
        elif not self.inline:
            return None
        return self.text[start.index : end.index].strip() if end.line == start.line else None

    def _mapping(self, node: Any, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, item in node.value:
            origin, value = self._at(key.start_mark.line), self._convert(item, depth + 1)
            if value.value is None and item.value == "":  # as when all below it is commented out
                raise origin.error(_EMPTY)
            if not isinstance(key, yaml.ScalarNode):
                raise origin.error("a key must be a plain name. Check the brackets on this line.")
            self.characters += len(name := self._scalar(key))
            if str(key.tag) == f"{_TAG}merge":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise origin.error("`<<` merges mappings only. Point it at one.")
                    merged = source.value | merged
            elif name in own:
                first = own[name].origin.line
                raise origin.error(
                    f"the key {name!r} is repeated"
                    + (f" (first on line {first})" if first else "")
                    + ". Keep one, or join the two."
                )
            else:
                own[name] = replace(value, origin=origin)
        return merged | own

    def _syntax_error(self, error: MarkedYAMLError) -> PlaitError:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        if re.match(r" *\t", "".join(self.text.split("\n")[line : line + 1])):
            return self._at(line).error("a tab is used for indentation. Use spaces.")
        for near in range(max(line - 1, 0), line + 1):  # YAML may notice only on the next line
            if re.search("[\u00a0\u3000：]", "".join(self.text.split("\n")[near : near + 1])):
                return self._at(near).error(
                    "not valid YAML: there is a no-break or full-width space or colon here, as "
                    "pasted text can have. Type a plain one."
                )
        begun = error.context_mark.line if error.context_mark else line
        since = f" (in what begins on line {begun + 1})" if self.lines and begun != line else ""
        return self._at(line).error(
            f"not valid YAML: {error.problem}{since}. Check the indentation and brackets, and put "
            "single quotes around a value that contains `: `, `#`, `*`, a backslash or brackets."
        )

    def _too_large(self, origin: Origin) -> PlaitError:
        return origin.error(
            f"expands past {Limits.recipe_values:,} values, {Limits.recipe_characters:,} "
            f"characters or {Limits.recipe_nesting} levels. Shorten it, and look for aliases that "
            "repeat or contain themselves."
        )

    def _at(self, line: int) -> Origin:
        return replace(self.origin, line=line + 1) if self.lines else self.origin
