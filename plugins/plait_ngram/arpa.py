"""Reads the ARPA format: a header of counts, then each order's n-grams, one a line."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plait import PlaitError
from plait.data import read_lines

DATA, END = "\\data\\", "\\end\\"
BOS, EOS, UNK = "<s>", "</s>", "<unk>"
LN_10 = math.log(10)
SIZE = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")


def heading(order: int) -> str:
    return f"\\{order}-grams:"


@dataclass(frozen=True)
class Section:
    """One order's n-grams, in the file's order. Logarithms are natural."""

    lines: NDArray[np.int64]
    words: NDArray[np.intc]
    """[n-grams, order], each a word's place among the unigrams."""
    log_probabilities: NDArray[np.float32]
    log_backoffs: NDArray[np.float32]


class Reader:
    """Reads the header at once, and the n-grams on request.

    Attributes:
        sizes: how many n-grams the header promises, for each order.
        words: each word's place among the unigrams, once those have been read.
    """

    def __init__(self, file: str) -> None:
        self.file = file
        self.sizes: list[int] = []
        self.words: dict[str, int] = {}
        self._number, self._line = 0, ""
        self._lines = self._filled_lines()
        if not any(line == DATA for line in self._lines):  # anything before it is a comment
            raise PlaitError(f"is no ARPA file, since it has no line {DATA}.", file=file)
        for line in self._lines:
            size = SIZE.fullmatch(line)
            if not size or int(size[1]) != len(self.sizes) + 1:
                break
            self.sizes.append(int(size[2]))
        if not self.sizes or not self._line.startswith("\\"):
            raise self._unexpected(f"`ngram {len(self.sizes) + 1}=COUNT`")

    def sections(self) -> Iterator[Section]:
        for order, size in enumerate(self.sizes, 1):
            if self._line != heading(order):
                raise self._unexpected(heading(order))
            section = self._section(order)
            if len(section.lines) != size:
                raise self._fault(
                    f"the {order}-grams end here after {len(section.lines):,}, but the header "
                    f"says {size:,}. The file is cut short, or was edited."
                )
            yield section
        if self._line != END:
            raise self._unexpected(END)

    def _section(self, order: int) -> Section:
        lines, words, numbers = array("q"), array("i"), array("d")
        for line in self._lines:
            if line.startswith("\\"):
                break
            # Not `split()`, since a word may hold other white space, such as a no-break space.
            fields = [*filter(None, line.replace("\t", " ").split(" "))]
            try:
                if len(fields) - order not in (1, 2):
                    raise ValueError
                probability = float(fields[0])
                backoff = float(fields[-1]) if len(fields) > order + 1 else 0.0
                if not (probability <= 0 and backoff < math.inf):  # which NaN fails too
                    raise ValueError
                if order == 1:
                    self.words.setdefault(fields[1], len(self.words))
                words.extend(map(self.words.__getitem__, fields[1 : order + 1]))
            except ValueError:
                raise self._unexpected(
                    f"a log-probability of at most 0, {order} word(s) and perhaps a backoff weight"
                ) from None
            except KeyError as word:
                raise self._fault(f"the word {word} is not among the 1-grams. Add it.") from None
            lines.append(self._number)
            numbers.extend((probability, backoff))
        logs = (np.asarray(numbers) * LN_10).astype(np.float32)
        return Section(
            np.asarray(lines), np.asarray(words).reshape(-1, order), logs[::2], logs[1::2]
        )

    def _filled_lines(self) -> Iterator[str]:
        for number, line in enumerate(read_lines(self.file), 1):
            self._number = number
            if line := line.strip(" \t"):
                self._line = line
                yield line
        self._line = ""

    def _unexpected(self, wanted: str) -> PlaitError:
        found = f"`{self._line[:80]}`" if self._line else "the end of the file"
        return self._fault(f"expected {wanted}, not {found}. Mend it, or write the file again.")

    def _fault(self, message: str) -> PlaitError:
        return PlaitError(message, file=self.file, line=self._number)
