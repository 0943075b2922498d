"""The ways in which a text file marks its documents."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

from plait import PlaitError, notice

Marked = Iterator[tuple[bool, str]]
"""Lines of text, each after a flag that says whether a document starts there."""

TITLE = re.compile(r"= [^=].* =")
OPENING = re.compile(r'<doc id=".*>')
CLOSING = "</doc>"


def plain(lines: Iterator[str], file: str) -> Marked:
    """Empty lines separate documents."""
    for before, line in pairwise(chain([""], lines)):
        yield bool(line.strip()) and not before.strip(), line


def wikitext(lines: Iterator[str], file: str) -> Marked:
    """An article opens with `= Title =` between empty lines. Some body lines have that shape."""
    padded = chain([""], map(str.strip, lines), [""])
    for (before, line), (_, after) in pairwise(pairwise(padded)):
        yield not before and not after and TITLE.fullmatch(line) is not None, line


def wikiextractor(lines: Iterator[str], file: str) -> Marked:
    """An article stands between `<doc id=...>` and `</doc>`, which are not text."""
    opened = 0  # the line of the opening tag, while inside an article
    for number, line in enumerate(lines, 1):
        if OPENING.fullmatch(line.strip()):
            if opened:
                raise PlaitError(
                    f"a <doc> opens before that of line {opened} has closed. Add {CLOSING}.",
                    file=file,
                    line=number,
                )
            opened = number
        elif opened and line.strip() == CLOSING:
            opened = 0
        elif opened:
            yield number == opened + 1, line
        elif line.strip():
            raise PlaitError(
                f'this line is outside any <doc id="..."> and {CLOSING}. Remove it, or set '
                "`layout: lines` if WikiExtractor did not write this file.",
                file=file,
                line=number,
            )
    if opened:
        notice(f"{file}:{opened}: this <doc> never closes, so the file may be cut short.")


def auto(lines: Iterator[str], file: str) -> Marked:
    """The first line with text decides."""
    start = [""]
    while not start[-1].strip() and (line := next(lines, None)) is not None:
        start.append(line)
    first = start[-1].strip()
    layout = (
        wikiextractor if OPENING.match(first) else wikitext if TITLE.fullmatch(first) else plain
    )
    return layout(chain(start[1:], lines), file)


LAYOUTS: dict[str, Callable[[Iterator[str], str], Marked]] = {
    "auto": auto,
    "lines": plain,
    "wikitext": wikitext,
    "wikiextractor": wikiextractor,
}
