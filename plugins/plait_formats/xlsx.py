"""Read the stored values of an .xlsx workbook with calamine, and write one with XlsxWriter."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from plait import PlaitError, notice
from plait.data import Limits, locate
from plait.errors import explain, suggest
from plait.interfaces import Row, option
from plait_formats.base import Column, matches
from plait_formats.delimited import escape_formula, join_cells
from plait_formats.tables import HEADER_WITHIN, Record, Tabular

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

LONGEST_TEXT = 32_767
"""Excel's limit on the characters in a cell."""
DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,5})\.([0-9]{1,9})")
ERROR_CELL = re.compile(rb'<c r="([A-Z0-9]+)"[^<>]* t="e"')
UNCALCULATED = re.compile(
    rb'<c r="([A-Z0-9]+)"(?![^<>]* t="str")[^<>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v>(0?)</v>|</c>)'
)
TIME_FORMATS: dict[type, str] = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class Cell(str):
    """A cell's text, with the stored value, so that a number or a date is written back as one."""

    value: object


@contextmanager
def open_workbook(file: str) -> Iterator["CalamineWorkbook"]:
    from python_calamine import CalamineWorkbook

    path = locate(file)
    if not path.is_file():
        raise PlaitError("no such file. Check the path.", file=file)
    try:
        _check_archive(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            yield book
    except PlaitError:
        raise
    except Exception as error:  # A damaged archive raises errors of many kinds.
        if re.search("Cell limit exceeded|row number overflow", str(error)):
            raise _too_large(file) from error
        raise PlaitError(
            f"cannot be read as an .xlsx workbook ({explain(error):.200}). Save it again "
            "from a spreadsheet.",
            file=file,
        ) from error


def read_sheet(book: "CalamineWorkbook", name: str, file: str) -> Iterator[Record]:
    """Yield the rows that are not empty. A cell that is merged downwards is in each of its rows."""
    sheet = book.get_sheet_by_name(name)
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > Limits.sheet_cells:
        raise _too_large(file)
    rows = sheet.to_python(skip_empty_area=False)
    filled = [n for n, row in enumerate(rows) if any(str(value).strip() for value in row)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return (Record(n + 1, [*map(_cell, rows[n])]) for n in filled)


def write_workbook(rows: Iterable[Sequence[str]], path: Path) -> None:
    """Write one sheet. Stored values keep their type, decimals become numbers, the rest is text."""
    from xlsxwriter import Workbook

    # The workbook is built in memory, so that a full disk raises one plain OSError.
    book = Workbook(content := io.BytesIO(), {"in_memory": True, "use_zip64": True})
    sheet = book.add_worksheet()
    formats = {kind: book.add_format({"num_format": code}) for kind, code in TIME_FORMATS.items()}
    decimals = {n: book.add_format({"num_format": "0." + "0" * n}) for n in range(1, 10)}
    for row, cells in enumerate(rows):
        if row >= Limits.sheet_rows or any(len(each) > LONGEST_TEXT for each in cells):
            raise PlaitError(
                f"row {row + 1:,} does not fit in a workbook, whose limits are "
                f"{Limits.sheet_rows:,} rows and {LONGEST_TEXT:,} characters a cell. "
                "Write to a .csv file."
            )
        for column, text in enumerate(cells):
            if isinstance(text, Cell) and not isinstance(text.value, str):
                sheet.write(row, column, text.value, formats.get(type(text.value)))
            elif not isinstance(text, Cell) and (decimal := DECIMAL.fullmatch(text)):
                sheet.write_number(row, column, float(text), decimals[len(decimal[1])])
            elif text.startswith("<r>") and text.endswith("</r>"):
                # `write_string` would take this for rich text, and copy it into the XML unescaped.
                sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            elif text:
                sheet.write_string(row, column, text)
    book.close()
    path.write_bytes(content.getbuffer())


def _cell(value: object) -> Cell:
    if isinstance(value, bool):
        text = str(value).upper()
    elif isinstance(value, float):  # A spreadsheet keeps 15 significant digits.
        text = str(int(value)) if value.is_integer() and abs(value) < 1e18 else f"{value:.15g}"
    elif isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        text = f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    else:
        text = str(value).strip()
    cell = Cell(text)
    cell.value = value
    return cell


def _too_large(file: str) -> PlaitError:
    return PlaitError(
        f"a sheet spans over {Limits.sheet_rows:,} rows or {Limits.sheet_cells:,} cells. Delete "
        "any cells far from its table, or use CSV.",
        file=file,
    )


def _check_archive(path: Path) -> None:
    """Refuse a workbook that would exhaust memory, and warn of cells that have no stored value."""
    if not zipfile.is_zipfile(path):
        raise PlaitError(
            "is not an .xlsx workbook, or was cut short. Save an .xls, or a workbook with a "
            "password, as a plain .xlsx; read a table of text with `type: csv`.",
            file=path,
        )
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        plausible = max(Limits.workbook_small, Limits.workbook_ratio * path.stat().st_size)
        if size > min(plausible, Limits.workbook_bytes):
            raise PlaitError(
                f"would unpack to {size:,} bytes, which is over {Limits.workbook_ratio} times its "
                f"size or over {Limits.workbook_bytes:,}. Save its table as CSV.",
                file=path,
            )
        _warn_of_missing_values(archive, path)


def _warn_of_missing_values(archive: zipfile.ZipFile, path: Path) -> None:
    """calamine reads errors and formulas with no result as empty cells, and does not say so."""
    names = archive.namelist()
    # XlsxWriter, which pandas prefers, stores 0 for every formula and asks for a recalculation.
    stale = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    for xml in (archive.read(name) for name in names if name.startswith("xl/worksheets/")):
        if found := ERROR_CELL.search(xml):
            notice(
                f"{path}: the cell {found[1].decode()} shows an error, such as #N/A. Such cells "
                "are read as empty."
            )
        if found := next((f for f in UNCALCULATED.finditer(xml) if stale or not f[2]), None):
            notice(
                f"{path}: the cell {found[1].decode()} is a formula with no saved result. Such "
                "cells are read as empty or 0. Open the file in a spreadsheet, and save it."
            )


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
        return join_cells([*map(escape_formula, cells)], ",", quote='"')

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
