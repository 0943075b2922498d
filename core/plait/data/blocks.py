"""A file's bytes in blocks, with gzip undone."""

import difflib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from plait.errors import PlaitError

BLOCK = 1 << 16
GZIP = b"\x1f\x8b"


def open_file(path: Path) -> BufferedReader:
    """Open a file for reading, or say why it cannot be."""
    try:
        if path.is_dir():
            raise PlaitError("is a folder. Name a file in it.", file=path)
        return path.open("rb")
    except FileNotFoundError as error:
        raise PlaitError(f"no such file. {_nearest(path)}", file=path) from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(name: object, error: OSError) -> PlaitError:
    return PlaitError(
        f"could not be read ({error.strerror or error}). Check the path and its permissions.",
        file=name,
    )


def read_blocks(stream: BinaryIO, name: object) -> Iterator[bytes]:
    """The stream's uncompressed bytes, each block as soon as it has arrived."""
    read = getattr(stream, "read1", stream.read)  # `read` would wait for a full block
    try:
        magic, blocks = sniff(iter(partial(read, BLOCK), b""), [GZIP])
        yield from _gunzip(blocks, name) if magic else blocks
    except OSError as error:
        raise unreadable(name, error) from error


def sniff(blocks: Iterator[bytes], magics: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The longest of `magics` that the bytes start with (or none), and all the blocks again."""
    candidates = sorted(magics, key=len, reverse=True)
    head = b""
    for block in blocks:
        head += block
        if not any(magic.startswith(head) and magic != head for magic in candidates):
            break
    return next(filter(head.startswith, candidates), b""), chain([head], blocks)


def _gunzip(blocks: Iterator[bytes], name: object) -> Iterator[bytes]:
    mend = "Download or compress it again."
    member = zlib.decompressobj(wbits=31)
    try:
        for block in blocks:
            # Joined gzip files are one gzip file, and zeros may pad its end.
            while block := block.lstrip(b"\0") if member.eof else block:
                if member.eof:
                    member = zlib.decompressobj(wbits=31)
                yield member.decompress(block, BLOCK)
                block = member.unused_data if member.eof else member.unconsumed_tail
    except zlib.error as error:
        raise PlaitError(f"is a damaged gzip file ({error}). {mend}", file=name) from error
    if not member.eof:
        raise PlaitError(f"is a gzip file that was cut short. {mend}", file=name)


def _nearest(path: Path) -> str:
    if not path.parent.is_dir():
        return f"The folder {path.parent} does not exist."
    with suppress(OSError):
        names = {each.name.lower(): each.name for each in sorted(path.parent.iterdir())}
        typed = path.name.lower()
        longer = [name for name in names if name == typed or name.startswith(f"{typed}.")]
        if near := longer or difflib.get_close_matches(typed, names, n=1):
            return f"Did you mean {names[near[0]]!r}?"
    return "Check the path."
