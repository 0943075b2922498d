"""Finds tokens in the text that they came from, whatever was done to its case and accents.

The `tokenizers` library has given no offsets since its version 1.
"""

import codecs
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

Span = tuple[int, int]

REACH = 8
"""How far ahead to look for a token, in case the tokenizer has dropped some text."""


def locate(
    text: str, spellings: Iterable[bytes | None], unknown: Callable[[str], int] = len
) -> list[Span]:
    """The slice of `text` behind each token, given the UTF-8 bytes that each spells.

    None is an unknown token. `unknown` says how many characters of a run without spaces it took,
    or 0 if the tokenizer drops the first, or takes it for a space.
    """
    cursor = _Cursor(text)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    spans = []
    for spelling in spellings:
        if spelling is None:
            spans.append(cursor.take_unknown(unknown))
            continue
        whole = _folded(decoder.decode(spelling))
        start, end = cursor.take(whole)
        if decoder.getstate()[0]:  # it ends with the first bytes of a character
            following = cursor.origin[cursor.place]
            start, end = start if whole.strip() else following, min(following + 1, len(text))
        spans.append((start, end))
    return spans


class _Cursor:
    """A place in the folded text. `origin` leads from there to the text as given."""

    def __init__(self, text: str) -> None:
        self.text, self.place = text, 0
        self.origin: Sequence[int]
        if text.isascii():
            self.folded, self.origin = text.lower(), range(len(text) + 1)
        else:
            pieces = [_folded(character) for character in text]
            self.folded = "".join(pieces)
            self.origin = [*(at for at, piece in enumerate(pieces) for _ in piece), len(text)]

    def take(self, token: str) -> Span:
        word = token.lstrip()
        if not word:
            start = self.place
            self._skip(str.isspace, limit=start + len(token))
            return self._since(start)
        self._skip(lambda each: each != word[0] and _droppable(each))
        start = self.place
        if self.folded.startswith(word, start):
            self.place += len(word)
        elif not all(map(self._take_character, word)):
            start = self._look_around(word, start)
            self.place = min(start + len(word), len(self.folded))
        return self._since(start)

    def take_unknown(self, length: Callable[[str], int]) -> Span:
        while True:
            self._skip(lambda each: each.isspace() or unicodedata.category(each) in ("Cc", "Cf"))
            place, start = self.place, self.origin[self.place]
            if start == len(self.text):
                return start, start
            if place and self.origin[place - 1] == start:  # inside a character, such as ½
                taken = 0 if _droppable(self.folded[place]) else 1
                self.place += 1
            else:
                taken = length(self.text[start:].split(maxsplit=1)[0])
                self.place = bisect_left(self.origin, start + max(taken, 1))
            if taken:
                return self._since(place)

    def _take_character(self, character: str) -> bool:
        before = self.place
        self._skip(lambda each: each != character and _droppable(each))
        found = self.folded.startswith(character, self.place)
        self.place = self.place + 1 if found else before
        return found or _droppable(character)

    def _look_around(self, word: str, place: int) -> int:
        """Where a word is that was not where expected. If nowhere near, it replaced other text."""
        last = bisect_left(self.origin, self.origin[max(place - 1, 0)])
        found = self.folded.find(word, last, place + len(word) + REACH)
        return place if found < 0 else found

    def _skip(self, skipped: Callable[[str], bool], limit: int | None = None) -> None:
        limit = len(self.folded) if limit is None else min(limit, len(self.folded))
        while self.place < limit and skipped(self.folded[self.place]):
            self.place += 1

    def _since(self, start: int) -> Span:
        first = self.origin[start]
        return first, self.origin[self.place - 1] + 1 if self.place > start else first


@lru_cache(maxsize=1 << 16)
def _folded(text: str) -> str:
    """What is left of a text under any normal form and any case."""
    decomposed = (unicodedata.normalize("NFKD", character).casefold() for character in text)
    return "".join(unicodedata.normalize("NFKD", each) for each in decomposed)


@lru_cache(maxsize=1 << 12)
def _droppable(character: str) -> bool:
    """Whether a tokenizer might leave it out: a space, an accent or something invisible."""
    category = unicodedata.category(character)
    return category[0] in "ZC" or category == "Mn" or character in "▁\ufffd"
