"""Reads word2vec's binary form: after the header, a word, a space and its float32 numbers."""

import zlib
from pathlib import Path
from typing import IO

import numpy as np

from plait import PlaitError, notice
from plait.errors import explain
from plait_vectors.files.layout import opened
from plait_vectors.files.vectors import AGAIN, Vectors

LONGEST_WORD = 1000


def read_binary(file: Path, dim: int) -> Vectors:
    vectors, size, broken = Vectors(file, dim), 4 * dim, []
    try:
        with opened(file) as stream:
            stream.readline()
            while spelling := _word(stream):
                word = spelling.decode(errors="replace")
                if len(spelling) > LONGEST_WORD or len(numbers := stream.read(size)) < size:
                    raise PlaitError(
                        f"breaks off at word {len(vectors) + 1:,}, {word!r:.60}. It was cut short, "
                        f"or its vectors are not {dim} wide as its header says. {AGAIN}",
                        file=file,
                    )
                if "\ufffd" in word:  # word2vec cuts long words, even in mid-character
                    broken.append(word)
                vectors.add(word, np.frombuffer(numbers, "<f4").astype(np.float32))
    except (OSError, EOFError, zlib.error) as error:
        raise PlaitError(
            f"cannot be read past word {len(vectors):,} ({explain(error)}). {AGAIN}", file=file
        ) from error
    if broken:
        notice(f"{len(broken):,} word(s) of {file} are not UTF-8, such as {broken[0]!r:.60}.")
    return vectors


def _word(stream: IO[bytes]) -> bytes:
    """Some writers end each vector with a newline."""
    word = bytearray()
    while (byte := stream.read(1)) and byte != b" " and len(word) <= LONGEST_WORD + 1:
        word += byte
    return bytes(word.lstrip(b"\n"))
