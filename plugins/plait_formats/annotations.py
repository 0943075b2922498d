"""Parsing of annotations: word and tag lists, entity spans, answers and one-word-per-row tables.

A list with one item per word is stored as its items, each followed by a tab. Spans and answers are
stored as JSON. Each can arrive as a real list or dict, or printed in a table cell. pandas prints a
list as Python does, `['a', 'b']`. `datasets` prints it as NumPy does, without commas: `['a' 'b']`,
or `{'text': array(['a'], dtype=object)}`.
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

MakeError = Callable[[str], PlaitError]
"""Builds an error from a message by adding the current record's file and line."""


# Numbers stay as they were written. NaN is how Python writes a missing value.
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
    """Parse a printed list or dict, keeping numbers as text. Return None for anything else."""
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
    """Pop one value from the front of `tokens` and return it."""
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
    "the {field} look like a printed list that is truncated or corrupted: {cell!r:.60}. Save the "
    "whole list, or save the data as JSON Lines."
)
BARE_LIST = re.compile(r"\[\S(.*\S)?\]")
SPAN_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset"),
    ("label", "labels", "type", "tag"),
)


def join_with_tabs(items: list[Any]) -> str:
    """Join the items with a tab after each one. A space would not do, as a word can contain one."""
    return "".join(str(item).replace("\t", " ") + "\t" for item in items)


def annotation_cells(values: Mapping[str, object], make_error: MakeError) -> Row:
    """Return the text for each field whose value is a list, spans or answers."""
    cells = {}
    if "answers" in values and (
        answers := _serialize_answers(values["answers"], values.get("context"))
    ):
        cells["answers"] = answers
    if "words" not in values:
        return cells
    lists = _parse_lists(
        {field: values[field] for field in PER_WORD if field in values}, make_error
    )
    tags = lists.get("tags")
    if tags is not None and all(isinstance(item, list | dict) for item in tags):
        if "words" not in lists:
            return cells | {"tags": json.dumps([_parse_span(item, make_error) for item in tags])}
        if tags:
            raise make_error(
                "the tags are character spans, but the words are a list. Set `words` to the "
                "column with the text that the offsets refer to."
            )
    for field, items in lists.items():
        if not all(isinstance(item, str | int | float) for item in items):
            raise make_error(
                f"the {field} contain a missing or nested value. Give one value per word."
            )
        cells[field] = join_with_tabs(items)
    return cells


def _parse_lists(values: Mapping[str, object], make_error: MakeError) -> dict[str, list[Any]]:
    """Return the values that are lists. A sentence that is merely in brackets is not a list."""
    lists = {field: value for field, value in values.items() if isinstance(value, list)}
    texts = {field: value.strip() for field, value in values.items() if isinstance(value, str)}
    words, is_printed = texts.pop("words", ""), False
    for field, text in texts.items():
        if isinstance(parsed := parse_literal(text), list) and (parsed or text == "[]"):
            lists[field], is_printed = parsed, True
        elif QUOTED_LIST.fullmatch(text):
            raise make_error(DAMAGED.format(field=field, cell=text))
        # Spark prints lists this way.
        elif BARE_LIST.fullmatch(text) and BARE_LIST.fullmatch(words):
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
        raise make_error(DAMAGED.format(field="words", cell=words))
    elif lists and BARE_LIST.fullmatch(words) and len(items := words[1:-1].split(", ")) == count:
        lists["words"] = items
    return lists


def _parse_span(item: list[Any] | dict[str, Any], make_error: MakeError) -> tuple[int, int, str]:
    """Parse `[start, end, type]`, or a span object from doccano, Prodigy or Label Studio."""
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
    raise make_error(f'{item!r:.80} is not a span. Write its start, end and type: [0, 4, "PER"].')


def _serialize_answers(value: object, context: object) -> str | None:
    """Return a list or dict of answers as JSON, or None if the cell can stay as it is."""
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
"""Matches the names of columns that identify a row's sentence."""
ROWS_INSPECTED = 10_000


class LocatedRow(NamedTuple):
    """A row with its location, and what is needed to tell which sentence it belongs to."""

    row: Row
    file: str
    line: int | None
    ids: tuple[str, ...] = ()
    """The row's values in the sentence id columns."""
    follows_blank: bool = False
    stored: dict[str, object] | None = None
    """All the record's columns, whether or not they are read."""


def group_sentences(rows: Iterable[LocatedRow]) -> Iterator[LocatedRow]:
    """Yield one row per sentence, whether the input has a sentence or a single word per row."""
    rows, head = iter(rows), []
    for item in islice(rows, ROWS_INSPECTED):
        head.append(item)
        if _is_sentence(item.row):
            yield from chain(head, rows)
            return
    single_words = sum(
        not re.search(r"\s", item.row["words"] + " ".join(item.row.get("tags", "").split()))
        for item in head
    )
    marked = any(any(item.ids) or item.follows_blank for item in head)
    if len(head) < 2 or 2 * single_words <= len(head):
        yield from chain(head, rows)
    elif not marked or all(len(group) == 1 for group in _sentence_groups(head)):
        raise PlaitError(
            "has one word per row, but no sentence boundaries were found. Name the column that "
            "identifies each sentence, as in `sentence: NAME`. If every sentence really is one "
            "word, set `sentence: false`.",
            file=head[0].file,
            line=head[0].line,
        )
    else:
        yield from map(_join_words, _sentence_groups(chain(head, rows)))


def _is_sentence(row: Row) -> bool:
    """Return whether the row is certainly a sentence: it has spans, or several tagged words."""
    counts = {len(cell.split()) for cell in row.values()}
    has_spans = row.get("tags", "").startswith(("[[", "[]"))
    return has_spans or (len(counts) == 1 and counts.pop() > 1)


def _sentence_groups(rows: Iterable[LocatedRow]) -> Iterator[list[LocatedRow]]:
    """Yield the rows of each sentence.

    A sentence's id can be on all of its rows or only on the first. Without ids, a blank row ends a
    sentence.
    """
    group: list[LocatedRow] = []
    for item in rows:
        if group and any(item.ids):
            pairs = zip(item.ids, group[-1].ids, strict=False)
            starts = not group[-1].ids or any(new and new != old for new, old in pairs)
        else:
            starts = bool(group) and item.follows_blank and not any(group[0].ids)
        if starts:
            yield group
            group = []
        group.append(item)
    if group:
        yield group


def _join_words(group: list[LocatedRow]) -> LocatedRow:
    for item in group:
        if empty := [field for field, cell in item.row.items() if not cell and field != "words"]:
            raise PlaitError(
                f"the word {item.row['words']!r:.60} has no value for `{empty[0]}`. Give it one.",
                file=item.file,
                line=item.line,
            )
    first = group[0]
    if len(group) > 1 and not any(item.row["words"] for item in group):
        message = "this sentence's words are all empty. Check which column `words` names."
        raise PlaitError(message, file=first.file, line=first.line)
    row = {
        field: join_with_tabs([each.row[field].strip("\t") for each in group])
        for field in first.row
    }
    return first._replace(row=row, stored=None)
