"""Joins the rows of a table that has one word a row into sentences."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from plait import PlaitError
from plait.interfaces import Row
from plait_formats.annotations import pack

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
