"""The base class of table formats, which finds the header and selects the task's columns."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import ClassVar, NamedTuple

from plait import PlaitError, notice
from plait.interfaces import File, Row, option
from plait_formats.annotations import SENTENCE_COLUMN, LocatedRow
from plait_formats.base import PREVIEW_ROWS, Column, ColumnFormat, find_name

HEADER_SEARCH_ROWS = 20
"""How many non-empty rows are searched for the header."""
TOTALS = re.compile(r"(grand )?(totals?|sum|summe|gesamt|合计|总计):?( [-+\d.,%]+)+", re.IGNORECASE)


class TableRow(NamedTuple):
    line: int
    """The line on which the row starts."""
    cells: list[str]
    """The cells, with surrounding whitespace removed."""


class TableFormat(ColumnFormat):
    """A table of cells. If it is unclear whether the first row is a header, a notice says so."""

    usually_headerless: ClassVar[bool] = False
    """Whether a file without the fields' names is read as columns in the fields' order."""

    class Options(ColumnFormat.Options):
        path: File = option(..., "The path of the table.")
        header: bool | None = option(
            None,
            "Whether the table has a header row. By default, it is detected by the column names.",
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.used_columns = list(
            dict.fromkeys(chain(*self.columns.values(), self.sentence_columns))
        )
        self.names = [column for column in self.used_columns if isinstance(column, str)]
        if options.header is False and self.explicit_fields and self.names:
            raise options.refuse(
                "header",
                f"a table without a header has no column named {self.names[0]!r}. Give a column "
                f"number for each of {', '.join(fields)}, or remove `header`.",
            )

    @abstractmethod
    def records(self) -> Iterator[TableRow]:
        """Yield the table's non-empty rows."""

    def read(self) -> Iterator[Row]:
        return self.group_rows(self._located_rows())

    def first_rows(self) -> tuple[list[list[str]], bool | None]:
        rows, header = (
            [row.cells for row in islice(self.records(), PREVIEW_ROWS)],
            self.options.header,
        )
        return rows, True if header is None and not self.usually_headerless else header

    def _located_rows(self) -> Iterator[LocatedRow]:
        last: list[str] = []
        header: list[str] = []
        names: list[str] = []
        id_indices, last_line = None, None
        for record, row in self._rows():
            if row is None:
                header = record.cells
            elif any(row.values()):
                if id_indices is None:
                    id_indices = self._sentence_indices(header)
                ids = tuple("".join(record.cells[index : index + 1]) for index in id_indices)
                skipped = record.line - (last_line or record.line) - 1
                follows_blank = skipped > 0 and skipped > "".join(last).count("\n")
                last, last_line = record.cells, record.line
                if len(names) < len(last):
                    names = _column_names(header, len(last))
                stored: dict[str, object] = dict(zip(names, last, strict=False))
                yield LocatedRow(row, self.options.path, record.line, ids, follows_blank, stored)
        if TOTALS.fullmatch(last_text := " ".join(filter(None, last))):
            notice(
                f"{self.options.path} ends with {last_text!r:.60}, which is read as a record. "
                "If that is a row of totals, delete it."
            )

    def table(self) -> Iterator[tuple[list[str], Row | None]]:
        return ((record.cells, row) for record, row in self._rows())

    def _sentence_indices(self, header: list[str]) -> list[int]:
        """Return the indices of the columns that identify a word's sentence."""

        def indices_of(column: Column) -> list[int]:
            return find_name(column, header) if isinstance(column, str) else [column - 1]

        if self.sentence_columns or not self.groups_sentences:
            return [*chain(*map(indices_of, self.sentence_columns))]
        read = {*chain(*map(indices_of, self.used_columns))}
        return [
            n for n, name in enumerate(header) if SENTENCE_COLUMN.fullmatch(name) and n not in read
        ]

    def _rows(self) -> Iterator[tuple[TableRow, Row | None]]:
        records = self.records()
        if not (head := list(islice(records, HEADER_SEARCH_ROWS))):
            return
        header = self.find_header(head) or (head[0] if self.options.header else None)
        indices = (
            self._column_indices(header) if header else self._column_indices_without_header(head[0])
        )
        self.check_label_leakage(indices.__getitem__)  # A name and a number can be one column.
        reference = header or head[0]
        if header and header is not head[0]:
            self._notice(header, "is the header. The rows above it are skipped.")
        if header:
            cells = header.cells
            self.column_names = {k: cells[n] for k, n in indices.items() if any(cells[n : n + 1])}
            yield header, None
        for record in chain(head[head.index(header) + 1 :] if header else head, records):
            if header and _repeats_header(record, header, indices):
                self._notice(record, "repeats the header, and is skipped.")
            else:
                self.place = self.options.path, record.line
                yield record, self._select_fields(record, indices, reference)

    def find_header(self, head: list[TableRow]) -> TableRow | None:
        """Return the first row that contains the names of all the columns to read, if any does."""
        if self.options.header is False:
            return None
        names = self.names or self.fields
        return next(
            (row for row in head if all(find_name(name, row.cells) for name in names)), None
        )

    def _column_indices(self, header: TableRow) -> dict[Column, int]:
        indices: dict[Column, int] = {}
        for column in self.used_columns:
            found = find_name(column, header.cells) if isinstance(column, str) else [column - 1]
            if not found:
                fix = "" if self.options.header else " If it has no header, set `header: false`."
                raise self._error(header, self.missing_column_message(column, header.cells) + fix)
            if len(found) > 1:
                numbers = " or ".join(str(index + 1) for index in found)
                raise self._error(
                    header, f"has several columns {column!r}. Choose one by number: {numbers}."
                )
            indices[column] = found[0]
        return indices

    def _column_indices_without_header(self, first: TableRow) -> dict[Column, int]:
        header_unknown = self.options.header is None
        if any(isinstance(column, str) for column in self.sentence_columns):
            raise self._error(
                first, self.missing_column_message(self.sentence_columns[0], first.cells)
            )
        if header_unknown and self.names:
            resembles_header = any(find_name(name, first.cells) for name in self.names)
            if self.explicit_fields or resembles_header or not self.usually_headerless:
                return self._column_indices(first)  # This raises the missing-column error.
        indices = {
            column: column - 1 if isinstance(column, int) else self.fields.index(column)
            for column in self.used_columns
        }
        read_as = ", ".join(
            f"{k} {v!r:.60}" for k, v in self._select_fields(first, indices, first).items()
        )
        if header_unknown:
            fix = f"name the columns (`{self.fields[0]}: NAME`)" if self.names else "set it to true"
            self._notice(
                first,
                f"is read as a record: {read_as}. Set `header: false` to confirm that. "
                f"If the row is a header, {fix}.",
            )
        elif not self.explicit_fields and any(first.cells[len(indices) :]):
            self._notice(
                first,
                f"has more columns than are read: {read_as}. "
                f"Give their numbers to choose, as in `{self.fields[0]}: 1`.",
            )
        return indices

    def _select_fields(
        self, record: TableRow, indices: dict[Column, int], reference: TableRow
    ) -> Row:
        cells, required = record.cells, max(indices.values()) + 1
        if len(cells) < required:
            raise self._error(
                record,
                f"has {len(cells)} column(s), but column {required} is read. Look for a line break "
                "inside a cell. If the separator is another, use `type: csv` and its `delimiter`.",
            )
        if any(cells[len(reference.cells) :]):
            raise self._error(
                record,
                f"has {len(cells)} columns, but line {reference.line} has {len(reference.cells)}. "
                "Look for a separator inside a cell, and remove it or quote the cell.",
            )
        return self.row(lambda column: cells[indices[column]], partial(self._error, record))

    def _error(self, record: TableRow, message: str) -> PlaitError:
        return PlaitError(message, file=self.options.path, line=record.line)

    def _notice(self, record: TableRow, message: str) -> None:
        notice(f"{self.options.path}:{record.line} {message}")


def _column_names(header: list[str], width: int) -> list[str]:
    """Name `width` columns by the header, or by number where it has no name or repeats one."""
    names: dict[str, None] = {}
    for number, name in enumerate([*header, *[""] * (width - len(header))], 1):
        names[name if name and name not in names else f"column {number}"] = None
    return list(names)


def _repeats_header(record: TableRow, header: TableRow, indices: dict[Column, int]) -> bool:
    """Return whether a row equals the header, in all columns or in two or more that are read."""
    pairs = [(record.cells[n : n + 1], header.cells[n : n + 1]) for n in set(indices.values())]
    return record.cells == header.cells or (len(pairs) > 1 and all(a == b for a, b in pairs))
