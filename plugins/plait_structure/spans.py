"""Converts entities given by character offsets, as doccano exports them, to tagged words."""

import json
from bisect import bisect_left, bisect_right
from itertools import pairwise

from plait import PlaitError
from plait.interfaces import Row
from plait_structure.entities import Entity, iob2
from plait_structure.splitting import Rule, find_words


def has_spans(row: Row) -> bool:
    """Whether `tags` is a JSON list of `[start, end, type]`, and `words` is raw text."""
    tags = row.get("tags", "")
    return tags == "[]" or (tags.startswith("[[") and tags.endswith('"]]'))


def tag_spans(row: Row, rule: Rule) -> tuple[list[str], list[str]]:
    """Return the text's words and their IOB2 tags.

    The words are those that `predict` would find, so a span that ends inside a word takes all of
    it. A word is divided only where two spans share it.
    """
    text, spans = row["words"], _checked_spans(row)
    words = find_words(text, rule)
    for before, after in pairwise(spans):
        place = bisect_right(words, after.start, key=lambda word: word[1])
        if place < len(words) and words[place][0] < before.stop:
            start, end = words[place]
            words[place : place + 1] = [(start, after.start), (after.start, end)]
    starts, ends = [start for start, _ in words], [end for _, end in words]
    entities = []
    for kind, start, stop in spans:
        entities.append(Entity(kind, bisect_right(ends, start), bisect_left(starts, stop)))
        if entities[-1].start >= entities[-1].stop:
            raise PlaitError(f"the span [{start}, {stop}] holds no word. Correct or remove it.")
    return [text[start:end] for start, end in words], iob2(entities, ["O"] * len(words))


def _checked_spans(row: Row) -> list[Entity]:
    """Return the spans in the order of the text. Their `start` and `stop` count characters."""
    given = {Entity(kind, start, stop) for start, stop, kind in json.loads(row["tags"])}
    spans, length = sorted(given, key=lambda span: (span.start, span.stop)), len(row["words"])
    for _, start, stop in spans:
        if not 0 <= start < stop <= length:
            raise PlaitError(
                f"the span [{start}, {stop}] is not within the text's {length} characters. Count "
                "characters from 0, and end a span just after its last one."
            )
    for before, after in pairwise(spans):
        if after.start < before.stop:
            raise PlaitError(
                f"the spans [{before.start}, {before.stop}] and [{after.start}, {after.stop}] "
                "overlap, but a word has only one tag. Keep one of them."
            )
    return spans
