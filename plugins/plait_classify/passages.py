"""Running text in stretches that fill a stack."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby

from plait.interfaces import Example, Row
from plait_classify.reader import Reader

USUAL_LENGTH = 512
"""For a stack with no limit, unless the task sets one."""

# After a full stop that ends no initial or short title such as Dr., and before no lower case.
SENTENCE_END = re.compile(
    r"""(?:(?<=[.!?])|(?<=[.!?]["”')]))(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?![a-z\s])"""
    r"|(?<= [.!?]) +|(?<=[。！？])(?![”’」』）])|\n"
)


def passages(reader: Reader, rows: Sequence[Row]) -> Iterator[Example]:
    """As many whole sentences of one document as fit, with room to frame them as a pair.

    Each example also has the places where its `sentences` start, and an id for its `document`.
    A record that names no document is one by itself.
    """
    room = min(
        reader.text_room(pair=True), USUAL_LENGTH if reader.has_default_limit else reader.room
    )
    for document, own in groupby(rows, lambda row: row.get("document", row["text"])):
        texts = (text.strip() for row in own for text in SENTENCE_END.split(row["text"]))
        for sentences in _packed(reader.tokenizer.encode([*filter(None, texts)]), room):
            if reader.tokenizer.backward:
                sentences.reverse()
            framed = reader.frame([*chain(*sentences)])
            starts = accumulate(map(len, sentences[:-1]), initial=framed.owners.index(0))
            marks = {"sentences": [*starts], "document": [zlib.crc32(document.encode()) >> 1]}
            yield reader.example(framed) | marks


def _packed(sentences: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    held, size = list[list[int]](), 0
    for piece in (ids[at : at + room] for ids in sentences for at in range(0, len(ids), room)):
        if size + len(piece) > room:
            yield held
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    if held:
        yield held
