"""Character offsets of tokens in the original text, despite case folding and accent stripping.

The `tokenizers` library returns no offsets since version 1.
"""

import codecs
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

Span = tuple[int, int]

LOOKAHEAD = 8
"""How far ahead to look for a token, in case the tokenizer has dropped some text."""


def align_tokens(
    text: str, token_bytes: Iterable[bytes | None], unknown_length: Callable[[str], int] = len
) -> list[Span]:
    """Return each token's span in `text`, given each token's UTF-8 bytes.

    None stands for an unknown token. `unknown_length` returns how many characters of a run without
    spaces that token covers, or 0 if the tokenizer drops the first character or reads it as a
    space.
    """
    cursor = _Cursor(text)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    spans = []
    for raw in token_bytes:
        if raw is None:
            spans.append(cursor.take_unknown(unknown_length))
            continue
        whole = _fold(decoder.decode(raw))
        start, end = cursor.take(whole)
        if decoder.getstate()[0]:  # The token ends in the middle of a character.
            following = cursor.offsets[cursor.position]
            start, end = start if whole.strip() else following, min(following + 1, len(text))
        spans.append((start, end))
    return spans


class _Cursor:
    """A position in the folded text. `offsets` maps such positions back to the original text."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.offsets: Sequence[int]
        if text.isascii():
            self.folded, self.offsets = text.lower(), range(len(text) + 1)
        else:
            pieces = [_fold(character) for character in text]
            self.folded = "".join(pieces)
            self.offsets = [
                *(index for index, piece in enumerate(pieces) for _ in piece),
                len(text),
            ]

    def take(self, token: str) -> Span:
        word = token.lstrip()
        if not word:
            start = self.position
            self._skip(str.isspace, limit=start + len(token))
            return self._span_from(start)
        self._skip(lambda each: each != word[0] and _droppable(each))
        start = self.position
        if self.folded.startswith(word, start):
            self.position += len(word)
        elif not all(map(self._take_character, word)):
            start = self._search_nearby(word, start)
            self.position = min(start + len(word), len(self.folded))
        return self._span_from(start)

    def take_unknown(self, length: Callable[[str], int]) -> Span:
        while True:
            self._skip(lambda each: each.isspace() or unicodedata.category(each) in ("Cc", "Cf"))
            position, start = self.position, self.offsets[self.position]
            if start == len(self.text):
                return start, start
            # This is inside a character that folds to several, such as ½.
            if position and self.offsets[position - 1] == start:
                taken = 0 if _droppable(self.folded[position]) else 1
                self.position += 1
            else:
                taken = length(self.text[start:].split(maxsplit=1)[0])
                self.position = bisect_left(self.offsets, start + max(taken, 1))
            if taken:
                return self._span_from(position)

    def _take_character(self, character: str) -> bool:
        before = self.position
        self._skip(lambda each: each != character and _droppable(each))
        found = self.folded.startswith(character, self.position)
        self.position = self.position + 1 if found else before
        return found or _droppable(character)

    def _search_nearby(self, word: str, position: int) -> int:
        """Find a word near `position`. If it is not there, assume that it replaced other text."""
        last = bisect_left(self.offsets, self.offsets[max(position - 1, 0)])
        found = self.folded.find(word, last, position + len(word) + LOOKAHEAD)
        return position if found < 0 else found

    def _skip(self, skipped: Callable[[str], bool], limit: int | None = None) -> None:
        limit = len(self.folded) if limit is None else min(limit, len(self.folded))
        while self.position < limit and skipped(self.folded[self.position]):
            self.position += 1

    def _span_from(self, start: int) -> Span:
        first = self.offsets[start]
        return first, self.offsets[self.position - 1] + 1 if self.position > start else first


@lru_cache(maxsize=1 << 16)
def _fold(text: str) -> str:
    """Fold away the differences between Unicode normalisation forms and between cases."""
    decomposed = (unicodedata.normalize("NFKD", character).casefold() for character in text)
    return "".join(unicodedata.normalize("NFKD", each) for each in decomposed)


@lru_cache(maxsize=1 << 12)
def _droppable(character: str) -> bool:
    """Return whether a tokenizer might drop this: a space, an accent or an invisible character."""
    category = unicodedata.category(character)
    return category[0] in "ZC" or category == "Mn" or character in "▁\ufffd"
