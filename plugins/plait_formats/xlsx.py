"""Excel's workbooks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from plait import PlaitError, notice
from plait.errors import suggest
from plait.interfaces import Row, option
from plait_formats.cells import Record, join_cells
from plait_formats.columns import Column, matches
from plait_formats.delimited import as_text
from plait_formats.tabular import HEADER_WITHIN, Tabular
from plait_formats.workbook import open_workbook, read_sheet, write_workbook

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook


class Xlsx(Tabular, name="xlsx"):
    """A table on a sheet of an Excel workbook. A cell gives its stored value, whatever its format.

    Each of the task's fields is an option that names its column: `source: English`, `source: 2`
    or `text: [title, body]`.
    """

    suffix = ".xlsx"

    class Options(Tabular.Options):
        sheet: str | int | None = option(
            None, "Its name, or its number from 1. By default, the one that has the columns."
        )

    options: Options

    def records(self) -> Iterator[Record]:
        with open_workbook(self.options.path) as book:
            sheet = (
                self._find_sheet(book) if self.options.sheet is None else self._named_sheet(book)
            )
            records = read_sheet(book, sheet, self.options.path)
        yield from records

    def spell(self, cells: Sequence[str]) -> str:
        """A terminal cannot show a workbook, so it gets CSV."""
        return join_cells([*map(as_text, cells)], ",", quote='"')

    def save(self, rows: Iterable[Sequence[str]], path: Path, encoding: str) -> None:
        write_workbook(rows, path)

    def _named_sheet(self, book: "CalamineWorkbook") -> str:
        """A name that is a number, such as 2024, is taken as a name first."""
        wanted, names = str(self.options.sheet), _worksheets(book)
        found = matches(wanted, names) or matches(wanted, (str(n + 1) for n in range(len(names))))
        if not found:
            message = f"has no sheet {wanted!r}. {suggest(wanted, names)}"
            raise PlaitError(message, file=self.options.path)
        return names[found[0]]

    def _find_sheet(self, book: "CalamineWorkbook") -> str:
        """Return the one visible sheet that has the columns."""
        visible = _worksheets(book, visible_only=True) or _worksheets(book)
        if len(visible) == 1:
            return visible[0]
        path = self.options.path
        heads = {
            name: list(islice(read_sheet(book, name, path), HEADER_WITHIN)) for name in visible
        }
        filled = [sheet for sheet in visible if heads[sheet]] or visible[:1]
        first, *rivals = [sheet for sheet in filled if self.named_row(heads[sheet])] or filled
        if rivals:
            names = ", ".join(repr(sheet) for sheet in (first, *rivals))
            raise PlaitError(
                f"its columns' names do not tell which sheet to read: {names:.300}. Set `sheet`.",
                file=self.options.path,
            )
        if len(filled) > 1:
            notice(f"{self.options.path}: the sheet {first!r} has the columns, and is read.")
        return first

    def _pick(self, record: Record, places: dict[Column, int], model: Record) -> Row:
        if max(places.values()) >= len(record.cells):
            raise self._error(record, f"the sheet has only {len(record.cells)} column(s).")
        return super()._pick(record, places, model)


def _worksheets(book: "CalamineWorkbook", *, visible_only: bool = False) -> list[str]:
    """Return the names of the sheets that hold cells, as opposed to a chart."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    return [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
        and (sheet.visible == SheetVisibleEnum.Visible or not visible_only)
    ]
