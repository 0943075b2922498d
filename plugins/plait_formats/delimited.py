"""Splits lines into cells, which stay text: `NA` and `007` are read as they are written."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from plait import PlaitError, notice
from plait.data import Limits, read_lines
from plait.interfaces import Row, option
from plait_formats.base import Encoded
from plait_formats.tables import HEADER_WITHIN, Record, Tabular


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


FORMULA = re.compile(r"\s*[=+\-@]\s*\S")
NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?")


class Verbatim(str):
    """A cell of such a table, which is written back as it was read."""


class Delimited(Encoded, Tabular):
    delimiter: str
    quote: str | None = '"'
    """With `delimiter`, the dialect to write: the file's own, once `records` has found it."""

    class Options(Encoded.Options, Tabular.Options):
        pass

    options: Options

    def table(self) -> Iterator[tuple[list[str], Row | None]]:
        return (([*map(Verbatim, cells)], row) for cells, row in super().table())

    def spell(self, cells: Sequence[str]) -> str:
        return join_cells([*map(escape_formula, cells)], self.delimiter, quote=self.quote)

    def save(self, rows: Iterable[Sequence[str]], path: Path, encoding: str) -> None:
        with path.open("w", encoding=encoding, newline="") as file:
            file.writelines(f"{self.spell(cells)}\n" for cells in rows)


def escape_formula(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    is_new = not isinstance(cell, Verbatim)
    if is_new and FORMULA.match(cell) and not all(map(NUMBER.fullmatch, cell.split())):
        notice(
            "Text that begins with = + - or @ is written after an apostrophe, or a spreadsheet "
            "would run it as a formula. JSON and .xlsx keep it exactly."
        )
        return f"'{cell}"
    return cell


DELIMITERS = ",;\t|"
DECLARATION = re.compile(r'"?sep=(.)"?')
"""Excel's way to declare the delimiter: a first line such as `sep=;`."""
SAMPLE_LINES = 100
SAMPLE_CHARACTERS = 20_000
LONG_TEXT = re.compile(r"""([^,;\t|"'\n]{30})[^,;\t|"'\n]+""")


class Csv(Delimited, name="csv"):
    """A table with a header and commas or semicolons between its cells, quoted as in RFC 4180.

    Each of the task's fields is an option that names its column: `source: English`, `source: 2`
    or `text: [title, body]`.
    """

    suffix = ".csv"
    delimiter = ","

    class Options(Delimited.Options):
        delimiter: str | None = option(
            None, "The character between cells. By default, whichever of , ; | and tab fits."
        )
        quote: Literal['"', "'"] | None = option(
            None, "The quotation mark that encloses cells, if it is not the double one."
        )
        quoted: bool = option(True, "If false, a quotation mark is text like any other.")

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.quote = (options.quote or '"') if options.quoted else None
        given = options.delimiter
        if given is not None and (len(given) != 1 or given in f" \r\n\0{self.quote}"):
            raise options.refuse(
                "delimiter",
                'expected one character, not a space or a quotation mark. Write a tab as "\\t".',
            )

    def records(self) -> Iterator[Record]:
        path, encoding = self.options.path, self.options.encoding
        sample = list(islice(read_lines(path, encoding), SAMPLE_LINES))
        declared = DECLARATION.fullmatch(sample[0].strip(" ")) if sample else None
        self.delimiter = self.options.delimiter or (
            declared[1] if declared else self._sniff(sample)
        )
        if self.options.quoted and not self.options.quote:
            self._warn_if_single_quoted(sample)
        records = split_cells(read_lines(path, encoding), self.delimiter, path, quote=self.quote)
        return (row for row in records if row.line > 1 or row.cells[0] != "sep=")

    def _sniff(self, sample: list[str]) -> str:
        """Return the delimiter that reveals the header, or else the one that CleverCSV finds.

        It chooses among those that the reader can split the first rows by.
        """
        from clevercsv import Detector

        heads = {each: self._first_rows(each) for each in DELIMITERS}
        candidates = (
            [each for each, head in heads.items() if self.named_row(head)]
            or [each for each, head in heads.items() if _is_table(head)]
            or list(DELIMITERS)
        )
        text = _shortened(sample)
        present = [each for each in candidates if each in text]
        if len(present) < 2:
            return (present or candidates)[0]
        if (dialect := Detector().detect(text, delimiters=present)) is None:
            raise PlaitError(
                f"could be separated by {' or by '.join(map(repr, present))}. Set `delimiter`.",
                file=self.options.path,
            )
        return str(dialect.delimiter or candidates[0])

    def _first_rows(self, delimiter: str) -> list[Record]:
        """Return the rows before any fault, which is raised again if this delimiter is chosen."""
        path, head = self.options.path, list[Record]()
        lines = read_lines(path, self.options.encoding)
        with suppress(PlaitError):
            rows = split_cells(lines, delimiter, path, quote=self.quote, warn=False)
            head.extend(islice(rows, HEADER_WITHIN))
        return head

    def _warn_if_single_quoted(self, sample: list[str]) -> None:
        """Only warn, since a text may itself begin and end with an apostrophe."""
        from clevercsv import Detector

        text = _shortened(sample)
        dialect = "'" in text and Detector().detect(text, delimiters=[self.delimiter])
        if dialect and dialect.quotechar == "'":
            notice(
                f"{self.options.path} seems to enclose cells in single quotation marks, which are "
                'read as text. If it does, set `quote: "\'"`.'
            )


def _shortened(sample: list[str]) -> str:
    """Keep every delimiter and quote but little text, since the sniffer is slow on long cells."""
    return LONG_TEXT.sub(r"\1", "\n".join(sample))[:SAMPLE_CHARACTERS]


def _is_table(rows: list[Record]) -> bool:
    """Whether most rows have several cells. A title or a footnote may have one."""
    return 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)


CELL = re.compile(r'(?:"[^"]*"|[^"\t])+')
QUOTED = re.compile(r'(?:"[^"]*")+')
UNQUOTED_NUMBER = re.compile(r"[-+.,\d]+")
MOST_LINES_IN_A_ROW = 10_000


class Tsv(Delimited, name="tsv"):
    """A table with tabs between its cells, with or without a header.

    Each of the task's fields is an option that names its column: `source: English`, `source: 2`
    or `text: [title, body]`. With no header and no columns given, they are read in order.
    """

    suffix = ".tsv"
    delimiter = "\t"
    usually_headerless = True

    class Options(Delimited.Options):
        quoted: bool | None = option(
            None, "Whether quotation marks enclose cells. By default, if a spreadsheet wrote them."
        )

    options: Options

    def records(self) -> Iterator[Record]:
        path, encoding, quoted = self.options.path, self.options.encoding, self.options.quoted
        if quoted is None:
            quoted = _is_quoted(read_lines(path, encoding))
        self.quote = '"' if quoted else None
        return split_cells(read_lines(path, encoding), self.delimiter, path, quote=self.quote)


def _is_quoted(lines: Iterable[str]) -> bool:
    """Whether a spreadsheet's quoting explains every quotation mark in the file.

    A spreadsheet quotes all text, or just the cells that hold a quotation mark or a line break.
    A few plain quoted cells among unquoted ones are speech, and keep their marks. A sniffer
    cannot replace this: from a sample, it takes such speech for quoting.
    """
    throughout, needed, swallows_tab = True, False, False
    row: list[str] = []
    marks = 0
    for line in lines:
        row.append(line)
        marks += line.count('"')
        if marks % 2:
            if len(row) > MOST_LINES_IN_A_ROW:
                return False
            continue
        for cell in CELL.findall("\n".join(row)) if marks or throughout else []:
            if '"' not in cell:
                throughout = throughout and UNQUOTED_NUMBER.fullmatch(cell) is not None
            elif not QUOTED.fullmatch(cell):
                return False
            else:
                needed = needed or '"' in cell[1:-1] or "\n" in cell
                # Two stray marks on different lines would pass for one long cell.
                swallows_tab = swallows_tab or ("\t" in cell and "\n" in cell)
        row, marks = [], 0
    return not row and (throughout or (needed and not swallows_tab))
