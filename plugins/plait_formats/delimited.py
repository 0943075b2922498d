"""What TSV and CSV share: tables that are written as lines of text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from plait import notice
from plait.interfaces import Row
from plait_formats.cells import join_cells
from plait_formats.encoded import Encoded
from plait_formats.tabular import Tabular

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
        return join_cells([*map(as_text, cells)], self.delimiter, quote=self.quote)

    def save(self, rows: Iterable[Sequence[str]], path: Path, encoding: str) -> None:
        with path.open("w", encoding=encoding, newline="") as file:
            file.writelines(f"{self.spell(cells)}\n" for cells in rows)


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    is_new = not isinstance(cell, Verbatim)
    if is_new and FORMULA.match(cell) and not all(map(NUMBER.fullmatch, cell.split())):
        notice(
            "Text that begins with = + - or @ is written after an apostrophe, or a spreadsheet "
            "would run it as a formula. JSON and .xlsx keep it exactly."
        )
        return f"'{cell}"
    return cell
