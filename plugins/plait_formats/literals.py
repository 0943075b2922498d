"""Parses the lists and dicts that programs print into a table's cells.

pandas writes a list column as Python prints it, `['a', 'b']`, and `datasets` writes it as NumPy
does, with no commas: `['a' 'b']`, or `{'text': array(['a'], dtype=object)}`.
"""

import ast
import json
import re
from collections import deque
from typing import Any

# Numbers keep their spelling, and NaN is how Python writes a missing value.
JSON = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant={"NaN": None}.get, strict=False
)
ESCAPE = r"""\\[\\'"abfnrtvxuU0-7]"""
TOKEN = re.compile(
    rf"""
    dtype=(?:'[^']*'|[\w.]+)
    | u?'(?:[^'\\\n]|{ESCAPE})*' | u?"(?:[^"\\\n]|{ESCAPE})*"
    | [\w.]+\(
    | [-+\w.]+
    | [^\s,:]
    """,
    re.VERBOSE,
)
"""Commas and colons are skipped like spaces, since NumPy leaves the commas out."""
NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
WRAPPER = re.compile(r"(array|list|(np|numpy)\.\w+)\(")
CLOSING = {"[": "]", "(": ")", "{": "}"}


def parse_literal(cell: str) -> list[Any] | dict[str, Any] | None:
    """Return the list or dict that `cell` spells, with its numbers as text, or else None."""
    if not cell.startswith((*CLOSING, "array(")) or cell.startswith("( "):
        return None
    try:
        try:
            value = JSON.decode(cell)
        except json.JSONDecodeError:
            tokens = deque(t for t in TOKEN.findall(cell) if not t.startswith("dtype="))
            value = _parse_value(tokens)
            if tokens:
                return None
    except (ValueError, IndexError, SyntaxError, RecursionError):
        return None
    return value if isinstance(value, list | dict) else None


def _parse_value(tokens: deque[str]) -> Any:
    """Take one value from the front of `tokens`."""
    token = tokens.popleft()
    if token in CLOSING or WRAPPER.fullmatch(token):
        items = []
        while tokens[0] != CLOSING[token[-1]]:
            items.append(_parse_value(tokens))
        tokens.popleft()
        if token == "{":
            return dict(zip(map(str, items[::2]), items[1::2], strict=True))
        if token in CLOSING:
            return items
        [wrapped] = items
        return wrapped
    if NUMBER.fullmatch(token):
        return token
    if token in ("None", "nan"):
        return None
    if token.endswith(("'", '"')):
        return ast.literal_eval(token)
    raise ValueError(token)
