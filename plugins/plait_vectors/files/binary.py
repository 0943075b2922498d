"""Reads word2vec's binary form: after the header, a word, a space and its float32 numbers."""

from pathlib import Path
from typing import IO

import numpy as np

from plait import PlaitError
from plait.data import open_decompressed
from plait_vectors.files.vectors import AGAIN, Vectors

LONGEST_WORD = 1000


def read_binary(file: Path, dim: int) -> Vectors:
    vectors, size = Vectors(file, dim), 4 * dim
    with open_decompressed(file) as stream:
        stream.readline()
        while encoded := _word(stream):
            word = encoded.decode(errors="surrogateescape")
            if len(encoded) > LONGEST_WORD or len(numbers := stream.read(size)) < size:
                raise PlaitError(
                    f"breaks off at word {len(vectors) + 1:,}, {word!r:.60}. It was cut short, "
                    f"or its vectors are not {dim} wide as its header says. {AGAIN}",
                    file=file,
                )
            vectors.add(word, np.frombuffer(numbers, "<f4").astype(np.float32))
    return vectors


def _word(stream: IO[bytes]) -> bytes:
    """Some writers end each vector with a newline."""
    word = bytearray()
    while (byte := stream.read(1)) and byte != b" " and len(word) <= LONGEST_WORD + 1:
        word += byte
    return bytes(word.lstrip(b"\n"))
