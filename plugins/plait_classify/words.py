"""From a text's tokens to its words."""

from bisect import bisect_right
from collections.abc import Sequence

import torch
from torch import Tensor

from plait.interfaces import Memory
from plait_classify.reader import Framed

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
LETTERS = rf"[^\W{UNSPACED}]+"
WORD = rf"{LETTERS}(?:['’]{LETTERS})*|(?=\S)\X"
"""A run of letters and digits, or else one mark or one character of Chinese or Japanese."""


class Words:
    """The words of a text, or of the part that truncation kept. `spans` are those of its tokens.

    Attributes:
        words: as the text spells them.
        places: for each word, where its tokens are in `framed`. A tokenizer may give it none.
    """

    def __init__(self, text: str, spans: Sequence[tuple[int, int]], framed: Framed) -> None:
        import regex  # type: ignore[import-untyped]

        own = [place for place, owner in enumerate(framed.owners) if owner is not None]
        first, last = (spans[0][0], spans[-1][1]) if framed.truncated and spans else (0, len(text))
        found = [w for w in regex.finditer(WORD, text) if first < w.end() and w.start() < last]
        ends = [word.end() for word in found]
        self.words: list[str] = [word[0] for word in found]
        self.places: list[list[int]] = [[] for _ in found]
        for place, (start, end) in zip(own, spans, strict=False):
            number = bisect_right(ends, start)
            while number < len(found) and found[number].start() < end:
                self.places[number].append(place)
                number += 1

    def gather(self, states: Tensor) -> Memory:
        """The text's states [S, D] as a batch with a row for each word, ready to be pooled."""
        width = max([1, *map(len, self.places)])
        padded = [places + [-1] * (width - len(places)) for places in self.places]
        places = torch.tensor(padded, dtype=torch.long, device=states.device).view(-1, width)
        return Memory(states[places], places >= 0)
