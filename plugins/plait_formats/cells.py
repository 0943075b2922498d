"""Splits lines into cells, which stay text: `NA` and `007` are read as they are written."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from plait import PlaitError, notice
from plait.data import Limits


class Record(NamedTuple):
    line: int
    """Where it starts."""
    cells: list[str]
    """Without the spaces around them."""


def split_cells(
    lines: Iterable[str], delimiter: str, file: str, *, quote: str | None, warn: bool = True
) -> Iterator[Record]:
    """Yield the rows that are not empty. If `quote` is None, quotation marks are ordinary text.

    With `warn`, a notice names each row in which a stray quote seems to have swallowed others.
    """
    csv.field_size_limit(max(Limits.line, csv.field_size_limit()))
    source: list[str] = []  # The lines of the current row.

    def feed() -> Iterator[str]:
        for text in lines:
            source.append(text)
            # csv would end a row at a lone CR. NUL, which `read_lines` never yields, replaces it.
            yield text.replace("\r", "\0") + "\n"

    reader = csv.reader(
        feed(),
        delimiter=delimiter,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=bool(quote),
        strict=True,
    )
    stray_quotes, line = StrayQuotes(file, delimiter), 1
    try:
        for row in reader:
            if warn and len(source) > 1:
                stray_quotes.check(line, source, len(row))
            if any(cells := [cell.replace("\0", "\r").strip() for cell in row]):
                yield Record(line, cells)
            line += len(source)
            source.clear()
    except csv.Error as error:
        raise PlaitError(
            f"a quoted cell in this row does not end properly ({error}). Put quotation marks "
            f"around the whole cell, and double those inside it: {quote}a {quote}{quote}b{quote}"
            f"{quote} c{quote}. If no cell of the file is quoted, set `quoted: false`.",
            file=file,
            line=line,
        ) from error
    stray_quotes.finish()


class StrayQuotes:
    """Warns of a multi-line cell whose lines look like rows of the table.

    Two stray quotation marks make valid CSV of all the rows between them, so the reader cannot
    refuse the file.
    """

    MANY_LINES = 8
    """From this many lines on, prose does not keep to one number of delimiters a line."""

    def __init__(self, file: str, delimiter: str) -> None:
        self.file, self.delimiter = file, delimiter
        self._multiline_rows = 0
        self._long_single_cell: tuple[int, int] | None = None

    def check(self, line: int, source: list[str], width: int) -> None:
        """Check a row of `width` cells that starts at `line` and spans the lines in `source`."""
        self._multiline_rows += 1
        filled = [text for text in source if text.strip()]
        many = len(filled) >= self.MANY_LINES
        if width == 1:
            self._long_single_cell = (line, len(source)) if many else None
            return
        rows = [text for text in filled if text.count(self.delimiter) == width - 1]
        # In prose, a space follows a comma or a semicolon.
        like_prose = any(f"{self.delimiter} " in text for text in rows)
        if len(rows) >= max(2, 0.8 * len(filled)) and (many or not like_prose):
            self._warn(line, len(source))

    def finish(self) -> None:
        """In a table of one column, the only sign is that no other cell has a line break."""
        if self._multiline_rows == 1 and self._long_single_cell:
            self._warn(*self._long_single_cell)

    def _warn(self, line: int, count: int) -> None:
        notice(
            f"{self.file}:{line} opens a quoted cell that runs to line {line + count - 1}, so "
            f"{count:,} lines that look like rows are read as one record. If the quotation mark "
            "is stray, remove it, or set `quoted: false`."
        )


def join_cells(cells: Sequence[str], delimiter: str, *, quote: str | None) -> str:
    """Return the row that `split_cells` would split into these cells.

    If `quote` is None, a delimiter inside a cell becomes a space.
    """
    if not quote:
        return delimiter.join(cell.replace(delimiter, " ") for cell in cells)
    csv.writer(row := io.StringIO(), delimiter=delimiter, quotechar=quote).writerow(cells)
    return row.getvalue().removesuffix("\r\n")
