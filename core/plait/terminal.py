"""The consoles that Plait prints to. Text is never read as markup."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO, cast

if TYPE_CHECKING:
    from rich.console import Console


def console(*, results: bool = False) -> "Console":
    """Return a console on standard error, or on standard output for `results`."""
    from rich.console import Console

    file = tolerant(sys.stdout if results else sys.stderr)
    return Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)


def tolerant(stream: TextIO) -> TextIO:
    """Wrap a stream so that writing to a closed pipe or terminal does not raise."""
    return cast("TextIO", _Tolerant(stream))


class _Tolerant:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with _ignoring_lost_reader():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with _ignoring_lost_reader():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _ignoring_lost_reader() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
