"""The ways in which a text file marks its documents."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Literal

from plait import PlaitError, notice
from plait.data import read_lines
from plait.interfaces import File, Row, option
from plait_formats.base import Encoded, Numbered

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


class Text(Encoded, name="text"):
    """Plain text: a sentence or paragraph a line, or articles from WikiText or WikiExtractor.

    It gives the field `text` and, to a task that asks, `document`: an id that the lines of one
    document share. No document runs from one file into the next.
    """

    has_documents = True

    class Options(Encoded.Options):
        path: File | list[File] = option(..., "The text file, or a list of them.", min_length=1)
        layout: Literal["auto", "lines", "wikitext", "wikiextractor"] = option(
            "auto", "How documents are marked. In `lines`, empty lines separate them."
        )
        record: Literal["line", "document"] = option("line", "What one record holds.")
        keep_empty: bool = option(
            False, "Make empty lines records too, as published WikiText perplexities do."
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if "text" not in fields or set(fields) - {"text", "document"}:
            raise options.refuse(
                None,
                f"a text file holds only text, but the task reads {' and '.join(fields)}. "
                "Use a format that has these, such as tsv, csv or jsonl.",
            )
        if options.keep_empty and options.record == "document":
            raise options.refuse("keep_empty", "is for `record: line`. Remove one of the two.")

    def read(self) -> Iterator[Row]:
        texts = self._lines() if self.options.record == "line" else self._documents()
        for document, text in texts:
            row = {"text": text.strip(), "document": str(document)}
            yield {field: row[field] for field in self.fields}

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Each line after its document's number, from 1."""
        options, document = self.options, 0
        for file in [options.path] if isinstance(options.path, str) else options.path:
            document, filled = document + 1, False
            for starts, line in LAYOUTS[options.layout](self.plain_lines(file), file):
                if starts and filled:
                    document, filled = document + 1, False
                filled = filled or bool(line.strip())
                if line.strip() or options.keep_empty:
                    yield document, line

    def _documents(self) -> Iterator[tuple[int, str]]:
        for document, lines in groupby(self._lines(), itemgetter(0)):
            yield document, "\n".join(line for _, line in lines)


class Parallel(Encoded, name="parallel"):
    """Two text files, in which line n of the target answers line n of the source."""

    class Options(Encoded.Options):
        source: File = option(..., "The file of source sentences, one a line.")
        target: File = option(..., "The file of target sentences, one a line.")

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if set(fields) != {"source", "target"}:
            raise options.refuse(
                None,
                f"parallel files hold a source and a target, but the task reads "
                f"{' and '.join(fields)}. Use a table: tsv, csv or jsonl.",
            )

    def read(self) -> Iterator[Row]:
        files, encoding = (self.options.source, self.options.target), self.options.encoding
        # Counted first, since a `limit` would stop the reading before a mismatch showed.
        counts, filled = zip(*(_count(read_lines(file, encoding)) for file in files), strict=True)
        if max(filled) > min(counts):  # spare empty lines at one file's end shift nothing
            raise PlaitError(
                f"has {counts[0]:,} line(s), but {files[1]} has {counts[1]:,}. Parallel files "
                "must match line for line: look for a missing, split or extra empty line.",
                file=files[0],
            )
        for source, target in zip(*map(self.plain_lines, files), strict=False):
            yield {"source": source, "target": target}


def _count(lines: Iterable[str]) -> tuple[int, int]:
    """The number of lines, and that of the last one with text."""
    count = filled = 0
    for count, line in enumerate(lines, 1):
        if line.strip():
            filled = count
    return count, filled


FASTTEXT = "__label__"
LINES_NAMED = 10


class Labelled(Encoded, Numbered, name="labelled"):
    """A record a line: a label, a space and a text. fastText's `__label__` is taken off."""

    class Options(Encoded.Options, Numbered.Options):
        path: File = option(..., "The file of labelled lines.")

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if not set(fields) <= {"text", "label"}:
            raise options.refuse(
                None,
                f"these lines hold a label and a text, but the task reads {', '.join(fields)}. "
                "Use a table: tsv, csv or jsonl.",
            )

    def read(self) -> Iterator[Row]:
        unlabelled = self._count_unlabelled()
        for number, line in enumerate(self.plain_lines(self.options.path), 1):
            if not line.strip():
                continue
            label, text = [*line.strip().split(maxsplit=1), ""][:2]
            fault = partial(PlaitError, file=self.options.path, line=number)
            if FASTTEXT in text:
                raise fault(f"has {FASTTEXT} after its first word. Give one label, at the start.")
            if unlabelled and not label.startswith(FASTTEXT):
                label, text = "", line.strip()
            row = self.named({"text": text, "label": label.removeprefix(FASTTEXT)}, fault)
            self.place = self.options.path, number
            yield {field: row[field] for field in self.fields}

    def _count_unlabelled(self) -> int:
        """Count the lines of a fastText file that have no label, and name them in a notice."""
        marked, unmarked, first_lines = 0, 0, []
        for number, line in enumerate(read_lines(self.options.path, self.options.encoding), 1):
            if line.lstrip().startswith(FASTTEXT):
                marked += 1
            elif line.strip() and (unmarked := unmarked + 1) <= LINES_NAMED:
                first_lines.append(str(number))
        # With `classes`, every first word is checked, so none can become a class by accident.
        if not (marked and unmarked) or (self.classes and unmarked > marked):
            return 0
        more = f" and {unmarked - LINES_NAMED:,} more" if unmarked > LINES_NAMED else ""
        notice(
            f"{self.options.path}: line(s) {', '.join(first_lines)}{more} lack the {FASTTEXT} that "
            "the others start with, so they are read as unlabelled. Label them or, if a text was "
            "broken over two lines, join them."
        )
        return unmarked
