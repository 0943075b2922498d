"""Cuts a text or a pair that is too long for the stack into overlapping windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from plait.interfaces import WINDOWS, Example, RunContext
from plait_classify.encoding import Encoding, TextEncoder

MAX_TOKENS = 1_000_000
"""The default limit on the length of a text that is read in windows."""
MAX_OVERLAP = 64
"""Neighbouring windows share an eighth of their tokens, up to this many, to keep phrases whole."""
EDGE_TOKENS = (16, 64)
"""A long text's opening and its close also get windows of these sizes.

That is where a subject or a verdict tends to be. One sentence is too small a part of a full window
to be learned from a few hundred texts.
"""
PIECE_CHARACTERS = 1 << 18
"""A longer text is tokenized in pieces of about this size, which bounds the tokenizer's memory."""


@dataclass
class Windows:
    """One input, as the windows that the stack reads. A short input has one."""

    encodings: list[Encoding]
    truncated: bool


class WindowEncoder(TextEncoder):
    """Encodes an input of up to `limit` tokens in windows. With no `limit`, there is one window."""

    def __init__(self, run: RunContext, window: int | None, limit: int | None) -> None:
        super().__init__(run, window)
        self.limit = max(limit or 0, self.max_length)

    def windows(self, inputs: Sequence[Sequence[str]]) -> list[Windows]:
        """Tokenize the inputs, each of which is one text or two, and cut them into windows."""
        if self.limit == self.max_length:
            return [Windows([each], each.truncated) for each in self.encode(inputs)]
        texts = list(chain.from_iterable(inputs))
        short = iter(self.tokenizer.encode([t for t in texts if len(t) <= PIECE_CHARACTERS]))
        ids = (next(short) if len(t) <= PIECE_CHARACTERS else self._tokenize(t) for t in texts)
        return [self._cut(*(next(ids) for _ in own)) for own in inputs]

    def _tokenize(self, text: str) -> list[int]:
        """Tokenize a very long text, until it has passed the limit."""
        pieces, start = [], 0
        while start < len(text):
            end = start + PIECE_CHARACTERS
            space = text.rfind(" ", start + 1, end) if end < len(text) else -1
            pieces.append(text[start : end if space < 0 else space])
            start = end if space < 0 else space + 1
        pieces = pieces[::-1] if self.tokenizer.backward else pieces
        from_left = self.tokenizer.truncation_side == "left"
        ids: list[int] = []
        for piece in reversed(pieces) if from_left else pieces:
            if len(ids) > self.limit:
                break
            [own] = self.tokenizer.encode([piece])
            ids = own + ids if from_left else ids + own
        return ids

    def _cut(self, first: list[int], second: list[int] | None = None) -> Windows:
        """Cut the longer text of a pair, and repeat the other. If both are long, cut both."""
        capacity = self.capacity(pair=second is not None)
        if (length := len(first) + len(second or ())) <= capacity:
            return Windows([self.frame(first, second)], truncated=False)
        most = self.text_capacity(self.limit, pair=second is not None)
        first, second = self.shorten(first, second, most)
        if second is None:
            edges = [size for size in EDGE_TOKENS if 2 * size <= capacity]
            opening, close = [first[:n] for n in edges], [first[-n:] for n in reversed(edges)]
            pieces = [*opening, *_overlapping(first, capacity), *close]
            return Windows([*map(self.frame, pieces)], length > most)
        shorter = min(len(first), len(second), capacity // 2)
        sizes = [shorter, capacity - shorter][:: 1 if len(first) <= len(second) else -1]
        left, right = map(_overlapping, (first, second), sizes)
        count = max(len(left), len(right))
        paired = (
            self.frame(left[n * len(left) // count], right[n * len(right) // count])
            for n in range(count)
        )
        return Windows(list(paired), length > most)

    def joined(self, windows: Windows) -> Example:
        """Return an input's example for training, with its windows end to end."""
        each = [self.example(encoding) for encoding in windows.encodings]
        columns = {name: [x for own in each for x in own[name]] for name in each[0]}
        lengths = [len(own[self.side]) for own in each] if len(each) > 1 else []
        return columns | {WINDOWS: lengths, "truncated": [1] * windows.truncated}


def _overlapping(ids: list[int], capacity: int) -> list[list[int]]:
    """Return the fewest overlapping pieces of one length, up to `capacity`, that cover the ids."""
    if len(ids) <= capacity:
        return [ids]
    overlap = min(capacity // 8, MAX_OVERLAP)
    count = -(-(len(ids) - overlap) // (capacity - overlap))
    size = -(-(len(ids) + (count - 1) * overlap) // count)
    starts = (n * (len(ids) - size) // (count - 1) for n in range(count))
    return [ids[start : start + size] for start in starts]
