"""Converts lists of words and tags, entity spans and answers to the text that a row holds.

A list with one item a word becomes its items, each followed by a tab. Spans and answers become
JSON. Each may arrive as a real list or dict, or printed in a cell.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from plait.interfaces import Row
from plait_formats.literals import parse_literal
from plait_formats.numbered import Fault

PER_WORD = ("words", "tags", "heads", "relations")
"""The fields that have one item for each word."""
ANNOTATED = (*PER_WORD, "answers")
QUOTED_LIST = re.compile(r"""\[(u?['"][^\s\]].*|\s*\d+,?\s.*\.\.\..*\])""", re.DOTALL)
QUOTED_ITEM = re.compile(r"""\[u?['"‘’“”][^\s\[]+['"‘’“”][, ]""")
DAMAGED = (
    "its {field} look like a printed list that is cut short or damaged: {cell!r:.60}. Save the "
    "whole list, or save the data as JSON Lines."
)
BARE_LIST = re.compile(r"\[\S(.*\S)?\]")
SPAN_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset"),
    ("label", "labels", "type", "tag"),
)


def pack(items: list[Any]) -> str:
    """End each item with a tab, because a word may hold a space."""
    return "".join(str(item).replace("\t", " ") + "\t" for item in items)


def annotation_cells(values: Mapping[str, object], fault: Fault) -> Row:
    """Return the text for each field whose value is a list, spans or answers."""
    cells = {}
    if "answers" in values and (answers := _answers(values["answers"], values.get("context"))):
        cells["answers"] = answers
    if "words" not in values:
        return cells
    lists = _lists({field: values[field] for field in PER_WORD if field in values}, fault)
    tags = lists.get("tags")
    if tags is not None and all(isinstance(item, list | dict) for item in tags):
        if "words" not in lists:
            return cells | {"tags": json.dumps([_span(item, fault) for item in tags])}
        if tags:
            raise fault(
                "its tags are spans, but its words are a list. Set `words` to the column with the "
                "text whose characters the spans count."
            )
    for field, items in lists.items():
        if not all(isinstance(item, str | int | float) for item in items):
            raise fault(f"its {field} hold a missing or nested value. Give one for each word.")
        cells[field] = pack(items)
    return cells


def _lists(values: Mapping[str, object], fault: Fault) -> dict[str, list[Any]]:
    """Return the values that are lists. A sentence that merely stands in brackets is none."""
    lists = {field: value for field, value in values.items() if isinstance(value, list)}
    texts = {field: value.strip() for field, value in values.items() if isinstance(value, str)}
    words, is_printed = texts.pop("words", ""), False
    for field, text in texts.items():
        if isinstance(parsed := parse_literal(text), list) and (parsed or text == "[]"):
            lists[field], is_printed = parsed, True
        elif QUOTED_LIST.fullmatch(text):
            raise fault(DAMAGED.format(field=field, cell=text))
        elif BARE_LIST.fullmatch(text) and BARE_LIST.fullmatch(words):  # as Spark prints lists
            lists[field] = text[1:-1].split(", ")
    has_spans = all(isinstance(item, list | dict) for item in lists.get("tags", [""]))
    if "words" in lists or (has_spans and words != "[]"):
        return lists
    others = [*lists.values(), *(texts[field].split() for field in texts if field not in lists)]
    count = len(others[0]) if others else None
    if isinstance(parsed := parse_literal(words), list) and (lists or re.search("['\"]", words)):
        if count is None or len(parsed) == count or len(words.split()) != count:
            lists["words"] = parsed
    elif is_printed and QUOTED_ITEM.search(words):
        raise fault(DAMAGED.format(field="words", cell=words))
    elif lists and BARE_LIST.fullmatch(words) and len(items := words[1:-1].split(", ")) == count:
        lists["words"] = items
    return lists


def _span(item: list[Any] | dict[str, Any], fault: Fault) -> tuple[int, int, str]:
    """Read `[start, end, type]`, or an object as doccano, Prodigy and Label Studio write it."""
    parts = item
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in SPAN_KEYS]
    try:
        start, end, label = parts
        [label] = label if isinstance(label, list) else [label]
        if isinstance(label, str | int):
            return int(start), int(end), str(label)
    except (TypeError, ValueError):
        pass
    raise fault(f'{item!r:.80} is not a span. Write its start, end and type: [0, 4, "PER"].')


def _answers(value: object, context: object) -> str | None:
    """Return JSON for several answers, or None where the cell can stay as it is."""
    if isinstance(value, str):
        if isinstance(context, str) and value in context:
            return None
        printed, value = value, parse_literal(value.strip())
        try:
            json.loads(printed)
            return None
        except (ValueError, RecursionError):
            pass
    if not isinstance(value, list | dict):
        return None
    return json.dumps(value, ensure_ascii=False, default=str)
