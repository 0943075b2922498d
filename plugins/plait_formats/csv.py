"""Comma-separated tables, and those that spreadsheets separate otherwise."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal

from plait import PlaitError, notice
from plait.data import read_lines
from plait.interfaces import option
from plait_formats.cells import Record, split_cells
from plait_formats.delimited import Delimited
from plait_formats.tabular import HEADER_WITHIN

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
