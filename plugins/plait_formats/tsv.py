"""Tab-separated tables."""

import re
from collections.abc import Iterable, Iterator

from plait.data import read_lines
from plait.interfaces import option
from plait_formats.cells import Record, split_cells
from plait_formats.delimited import Delimited

CELL = re.compile(r'(?:"[^"]*"|[^"\t])+')
QUOTED = re.compile(r'(?:"[^"]*")+')
NUMBER = re.compile(r"[-+.,\d]+")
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
                throughout = throughout and NUMBER.fullmatch(cell) is not None
            elif not QUOTED.fullmatch(cell):
                return False
            else:
                needed = needed or '"' in cell[1:-1] or "\n" in cell
                # Two stray marks on different lines would pass for one long cell.
                swallows_tab = swallows_tab or ("\t" in cell and "\n" in cell)
        row, marks = [], 0
    return not row and (throughout or (needed and not swallows_tab))
