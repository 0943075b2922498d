"""Tells from the start of a file whether it holds word vectors, and in what form."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from plait.data import open_decompressed
from plait_vectors.files.text import fields, is_number

SNIFFED = 1 << 16
HEADER = re.compile(r"(\d{1,99})[ \t]+([1-9]\d{0,99})")
NOT_IN_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a]")
FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")


@dataclass(frozen=True)
class Layout:
    dim: int
    count: int | None
    """The words that the header promises. GloVe's files have none."""
    binary: bool = False


def start_of(path: Path) -> bytes:
    with open_decompressed(path) as file:
        return file.read(SNIFFED)


def unsupported_model(start: bytes) -> str | None:
    """If these bytes start another tool's whole model, say which, and how to get its vectors."""
    if start.startswith(FASTTEXT_MAGIC):
        return (
            "is a whole fastText model (.bin or .ftz), which Plait does not read. Name the .vec "
            "file that comes with it."
        )
    if start.startswith(b"\x80") and b"gensim.models." in start[:200]:
        return (
            "is a gensim model, which Plait does not read because loading a pickle can run code. "
            "Load it in gensim, write its vectors with `save_word2vec_format`, and name that file."
        )
    return None


def layout_of(start: bytes) -> Layout | None:
    text = start.decode(json.detect_encoding(start), errors="replace")
    lines = [line for line in text.split("\n" if "\n" in text else "\r") if line.strip()]
    if not lines:
        return None
    if header := HEADER.fullmatch(lines[0].strip()):
        first = "".join(lines[1:2])
        garbled = "\ufffd" in first and not is_number(fields(first)[-1])
        dim = int(header[2])
        written = sum(map(is_number, fields(first)[1:])) >= dim
        binary = not written and (garbled or bool(NOT_IN_TEXT.search(text)))
        return Layout(dim, int(header[1]), binary)
    # A word may hold spaces and numbers, so the width is that of most lines.
    widths = [len(list(takewhile(is_number, fields(line)[:0:-1]))) for line in lines]
    [(dim, _)] = Counter(widths).most_common(1)
    return Layout(dim, None) if dim >= 2 and widths[0] else None
