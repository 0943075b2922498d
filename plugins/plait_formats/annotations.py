"""Parses the lists and dicts that programs print into a table's cells.

pandas writes a list column as Python prints it, `['a', 'b']`, and `datasets` writes it as NumPy
does, with no commas: `['a' 'b']`, or `{'text': array(['a'], dtype=object)}`.
"""

import ast
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from plait import PlaitError
from plait.interfaces import Row

Fault = Callable[[str], PlaitError]
"""Adds a record's place to a message."""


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


SENTENCE_COLUMN = re.compile(
    r"(sentence|sent|doc|document)[\W_]*(id|idx|index|no|nr|num|number)?\W*", re.IGNORECASE
)
"""The names of columns that are taken to identify a row's sentence."""
ROWS_INSPECTED = 10_000


class Entry(NamedTuple):
    """A record, with what is needed to tell which sentence it belongs to."""

    row: Row
    file: str
    line: int | None
    ids: tuple[str, ...] = ()
    """Its cells in the sentence columns."""
    follows_blank: bool = False


def group_sentences(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield one entry a sentence, whether each of `entries` holds a sentence or a single word."""
    entries, head = iter(entries), []
    for entry in islice(entries, ROWS_INSPECTED):
        head.append(entry)
        if _holds_sentence(entry.row):
            yield from chain(head, entries)
            return
    single_words = sum(
        not re.search(r"\s", entry.row["words"] + " ".join(entry.row.get("tags", "").split()))
        for entry in head
    )
    marked = any(any(entry.ids) or entry.follows_blank for entry in head)
    if len(head) < 2 or 2 * single_words <= len(head):
        yield from chain(head, entries)
    elif not marked or all(len(group) == 1 for group in _groups(head)):
        raise PlaitError(
            "has one word a row, and nothing shows which words form a sentence. Name the column "
            "that identifies each sentence, as in `sentence: NAME`. If every sentence really is "
            "one word, set `sentence: false`.",
            file=head[0].file,
            line=head[0].line,
        )
    else:
        yield from map(_joined, _groups(chain(head, entries)))


def _holds_sentence(row: Row) -> bool:
    """Whether the row is certainly not one word: it has spans, or several words with their tags."""
    counts = {len(cell.split()) for cell in row.values()}
    has_spans = row.get("tags", "").startswith(("[[", "[]"))
    return has_spans or (len(counts) == 1 and counts.pop() > 1)


def _groups(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """A sentence's id may stand on all its rows or on the first alone. Without ids, a blank row
    ends a sentence.
    """
    group: list[Entry] = []
    for entry in entries:
        if group and any(entry.ids):
            pairs = zip(entry.ids, group[-1].ids, strict=False)
            starts = not group[-1].ids or any(new and new != old for new, old in pairs)
        else:
            starts = bool(group) and entry.follows_blank and not any(group[0].ids)
        if starts:
            yield group
            group = []
        group.append(entry)
    if group:
        yield group


def _joined(group: list[Entry]) -> Entry:
    for entry in group:
        if empty := [field for field, cell in entry.row.items() if not cell and field != "words"]:
            raise PlaitError(
                f"the word {entry.row['words']!r:.60} has no value for `{empty[0]}`. Give it one.",
                file=entry.file,
                line=entry.line,
            )
    first = group[0]
    if len(group) > 1 and not any(entry.row["words"] for entry in group):
        message = "this sentence's words are all empty. Check which column `words` names."
        raise PlaitError(message, file=first.file, line=first.line)
    row = {field: pack([each.row[field].strip("\t") for each in group]) for field in first.row}
    return first._replace(row=row)
