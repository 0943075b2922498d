"""Reads a word and its numbers a line: word2vec's text, GloVe's, and fastText's .vec."""

from pathlib import Path

import numpy as np

from plait import PlaitError
from plait.data import read_lines
from plait_vectors.files.vectors import INVALID_BYTE, Vectors

SHORTEST_TRUNCATED = 40
"""word2vec and its kin truncate words at a number of bytes that is above this."""


def read_text(file: Path, dim: int, *, header: bool) -> Vectors:
    """The last `dim` fields are the vector, and all before them is the word."""
    vectors = Vectors(file, dim)
    numbered = enumerate(read_lines(file, strict=False), 1)
    lines = ((number, line) for number, line in numbered if line.strip(" \t"))
    utf8_words, misencoded = 0, []
    if header:
        next(lines)
    for number, line in lines:
        found = fields(line)
        word, numbers = found[:-dim], found[-dim:]
        if fault := _fault(word, numbers, dim):
            raise _bad_line(file, number, found[0], fault)
        try:
            with np.errstate(over="ignore"):
                vector = np.array(numbers, np.float32)
        except ValueError:
            wrong = next(each for each in numbers if not is_number(each))
            fault = f"has {wrong!r:.30} among its last {dim} fields, which should be numbers"
            raise _bad_line(file, number, found[0], fault) from None
        text = " ".join(word)
        vectors.add(text, vector, number)
        if not (invalid := INVALID_BYTE.search(text)):
            utf8_words += not text.isascii()
        elif not _is_truncated(text[: invalid.start()], text[invalid.start() :]):
            misencoded.append((number, ord(invalid[0]) & 0xFF))
    if len(misencoded) > utf8_words:  # The whole file is in another encoding.
        number, byte = misencoded[0]
        message = f"the byte 0x{byte:02x} is not valid utf-8. Save the file as UTF-8."
        raise PlaitError(message, file=file, line=number)
    return vectors


def _is_truncated(valid: str, rest: str) -> bool:
    """Whether a word was cut inside its last character. `café` in Latin-1 only seems to be."""
    one_character = rest.encode(errors="surrogateescape").decode(errors="replace") == "\ufffd"
    like_latin1 = len(rest) == 1 and valid.isascii() and len(valid) < SHORTEST_TRUNCATED
    return one_character and not like_latin1


def fields(line: str) -> list[str]:
    """Only spaces and tabs divide them: a no-break space can be a word."""
    return list(filter(None, line.rstrip("\r").replace("\t", " ").split(" ")))


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _fault(word: list[str], numbers: list[str], dim: int) -> str | None:
    if not word:
        return f"has {len(numbers) - 1} of its {dim} numbers"
    # "route 66" is a word, but not if the vectors are written in whole numbers too.
    if word[1:] and is_number(word[-1]):
        whole = [each.lstrip("+-").isdecimal() for each in (word[-1], *numbers)]
        if not whole[0] or all(whole):
            return f"has more than {dim} numbers"
    return None


def _bad_line(file: Path, number: int, word: str, fault: str) -> PlaitError:
    return PlaitError(
        f"{word!r:.60} {fault}. Mend or remove the line. At the end, it means a file cut short.",
        file=file,
        line=number,
    )
