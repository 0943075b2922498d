"""What any file of vectors is read into."""

import re
from array import array
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plait import PlaitError, notice

AGAIN = "Download or write the file again."
INVALID_BYTE = re.compile("[\udc80-\udcff]")
"""A byte that is not UTF-8, as Python's `surrogateescape` keeps it."""


class Vectors:
    """Words in the file's order, each with `dim` numbers. Of a repeated word, the first counts."""

    def __init__(self, file: Path, dim: int) -> None:
        self.file, self.dim = file, dim
        self.words: dict[str, None] = {}
        self._numbers = array("f")
        self._repeats: list[str] = []
        self._not_utf8: list[str] = []

    def __len__(self) -> int:
        return len(self.words) + len(self._repeats)

    def add(self, word: str, vector: NDArray[np.float32], line: int | None = None) -> None:
        if INVALID_BYTE.search(word):
            word = word.encode(errors="surrogateescape").decode(errors="replace")
            self._not_utf8.append(word)
        if not np.isfinite(vector).all():
            raise PlaitError(
                f"the vector of {word!r:.60} holds NaN or infinity. Remove it, or train it again.",
                file=self.file,
                line=line,
            )
        if word in self.words:
            self._repeats.append(word)
        else:
            self.words[word] = None
            self._numbers.frombytes(vector.tobytes())

    def finish(self, promised: int | None) -> None:
        """`promised` is the count of words in the header."""
        if not self.words:
            raise PlaitError(f"has no vectors. {AGAIN}", file=self.file)
        if promised is not None and promised != len(self):
            cause = f"It was cut short. {AGAIN}" if len(self) < promised else "Correct the header."
            raise PlaitError(
                f"its header promises {promised:,} words, but it has {len(self):,}, the last being "
                f"{next(reversed(self.words))!r:.60}. {cause}",
                file=self.file,
            )
        if self._not_utf8:
            notice(
                f"{len(self._not_utf8):,} word(s) of {self.file} are not UTF-8, such as "
                f"{self._not_utf8[0]!r:.60}. Their invalid bytes are read as U+FFFD."
            )
        if self._repeats:
            notice(
                f"{self.file} repeats {len(self._repeats):,} word(s), such as "
                f"{self._repeats[0]!r:.60}. The first vector of each is used."
            )

    @property
    def table(self) -> NDArray[np.float32]:
        return np.frombuffer(self._numbers, np.float32).reshape(-1, self.dim)
