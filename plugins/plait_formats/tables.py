"""What tables share: finding the header, and picking cells from the rows."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import ClassVar, NamedTuple

from plait import PlaitError, notice
from plait.interfaces import File, Row, option
from plait_formats.annotations import SENTENCE_COLUMN, Entry
from plait_formats.base import Column, Columnar, matches

HEADER_WITHIN = 20
"""The number of rows, empty ones aside, in which a header is looked for."""
TOTALS = re.compile(r"(grand )?(totals?|sum|summe|gesamt|合计|总计):?( [-+\d.,%]+)+", re.IGNORECASE)


class Record(NamedTuple):
    line: int
    """Where it starts."""
    cells: list[str]
    """Without the spaces around them."""


class Tabular(Columnar):
    """Rows of cells. Whether the first is a header is either certain or said in a notice."""

    usually_headerless: ClassVar[bool] = False
    """Whether a file that has none of the fields' names is read in the fields' order."""

    class Options(Columnar.Options):
        path: File = option(..., "The table's file.")
        header: bool | None = option(
            None, "Whether a row names the columns. By default, the columns' names are looked for."
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.wanted = list(dict.fromkeys(chain(*self.columns.values(), self.sentence_columns)))
        self.names = [column for column in self.wanted if isinstance(column, str)]
        if options.header is False and self.chosen and self.names:
            raise options.refuse(
                "header",
                f"with no header, no column is named {self.names[0]!r}. Give a column's number "
                f"for each of {', '.join(fields)}, or remove `header`.",
            )

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """The rows that are not empty."""

    def read(self) -> Iterator[Row]:
        return self.rows_of(self._entries())

    def _entries(self) -> Iterator[Entry]:
        last: list[str] = []
        header: list[str] = []
        id_places, last_line = None, None
        for record, row in self._rows():
            if row is None:
                header = record.cells
            elif any(row.values()):
                if id_places is None:
                    id_places = self._sentence_places(header)
                ids = tuple("".join(record.cells[place : place + 1]) for place in id_places)
                skipped = record.line - (last_line or record.line) - 1
                follows_blank = skipped > 0 and skipped > "".join(last).count("\n")
                last, last_line = record.cells, record.line
                yield Entry(row, self.options.path, record.line, ids, follows_blank)
        if TOTALS.fullmatch(spelt := " ".join(filter(None, last))):
            notice(
                f"{self.options.path} ends with {spelt!r:.60}, which is read as a record. "
                "If that is a row of totals, delete it."
            )

    def table(self) -> Iterator[tuple[list[str], Row | None]]:
        return ((record.cells, row) for record, row in self._rows())

    def _sentence_places(self, header: list[str]) -> list[int]:
        """Return the indices of the columns that identify a word's sentence."""

        def place(column: Column) -> list[int]:
            return matches(column, header) if isinstance(column, str) else [column - 1]

        if self.sentence_columns or not self.finds_sentences:
            return [*chain(*map(place, self.sentence_columns))]
        read = {*chain(*map(place, self.wanted))}
        return [
            n for n, name in enumerate(header) if SENTENCE_COLUMN.fullmatch(name) and n not in read
        ]

    def _rows(self) -> Iterator[tuple[Record, Row | None]]:
        records = self.records()
        if not (head := list(islice(records, HEADER_WITHIN))):
            return
        header = self.named_row(head) or (head[0] if self.options.header else None)
        places = self._places(header) if header else self._places_without_header(head[0])
        self.refuse_leak(places.__getitem__)  # a name and a number may mean one column
        model = header or head[0]
        if header and header is not head[0]:
            self._notice(header, "is the header. What stands above it is skipped.")
        if header:
            yield header, None
        for record in chain(head[head.index(header) + 1 :] if header else head, records):
            if header and _repeats(record, header, places):
                self._notice(record, "repeats the header, and is skipped.")
            else:
                self.place = self.options.path, record.line
                yield record, self._pick(record, places, model)

    def named_row(self, head: list[Record]) -> Record | None:
        """The first row that has the names of all the columns to read, or of all the fields."""
        if self.options.header is False:
            return None
        names = self.names or self.fields
        return next((row for row in head if all(matches(name, row.cells) for name in names)), None)

    def _places(self, header: Record) -> dict[Column, int]:
        places: dict[Column, int] = {}
        for column in self.wanted:
            found = matches(column, header.cells) if isinstance(column, str) else [column - 1]
            if not found:
                mend = "" if self.options.header else " If it has no header, set `header: false`."
                raise self._error(header, self.missing(column, header.cells) + mend)
            if len(found) > 1:
                numbers = " or ".join(str(index + 1) for index in found)
                raise self._error(header, f"has several columns {column!r}. Say which: {numbers}.")
            places[column] = found[0]
        return places

    def _places_without_header(self, first: Record) -> dict[Column, int]:
        unsure = self.options.header is None
        if any(isinstance(column, str) for column in self.sentence_columns):
            raise self._error(first, self.missing(self.sentence_columns[0], first.cells))
        if unsure and self.names:
            resembles_header = any(matches(name, first.cells) for name in self.names)
            if self.chosen or resembles_header or not self.usually_headerless:
                return self._places(first)  # which names the column that it lacks
        places = {
            column: column - 1 if isinstance(column, int) else self.fields.index(column)
            for column in self.wanted
        }
        read_as = ", ".join(f"{k} {v!r:.60}" for k, v in self._pick(first, places, first).items())
        if unsure:
            mend = f"name the columns (`{self.fields[0]}: NAME`)" if self.names else "set it true"
            self._notice(
                first,
                f"is read as a record: {read_as}. Set `header: false` to confirm that. "
                f"If the row is a header, {mend}.",
            )
        elif not self.chosen and any(first.cells[len(places) :]):
            self._notice(
                first,
                f"has more columns than are read: {read_as}. "
                f"Give their numbers to choose, as in `{self.fields[0]}: 1`.",
            )
        return places

    def _pick(self, record: Record, places: dict[Column, int], model: Record) -> Row:
        cells, needed = record.cells, max(places.values()) + 1
        if len(cells) < needed:
            raise self._error(
                record,
                f"has {len(cells)} column(s), but column {needed} is read. Look for a line break "
                "inside a cell. If the separator is another, use `type: csv` and its `delimiter`.",
            )
        if any(cells[len(model.cells) :]):
            raise self._error(
                record,
                f"has {len(cells)} columns, but line {model.line} has {len(model.cells)}. "
                "Look for a separator inside a cell, and remove it or quote the cell.",
            )
        return self.row(lambda column: cells[places[column]], partial(self._error, record))

    def _error(self, record: Record, message: str) -> PlaitError:
        return PlaitError(message, file=self.options.path, line=record.line)

    def _notice(self, record: Record, message: str) -> None:
        notice(f"{self.options.path}:{record.line} {message}")


def _repeats(record: Record, header: Record, places: dict[Column, int]) -> bool:
    """In all columns, or in the two or more that are read. One word alone may be a record's."""
    pairs = [(record.cells[n : n + 1], header.cells[n : n + 1]) for n in set(places.values())]
    return record.cells == header.cells or (len(pairs) > 1 and all(a == b for a, b in pairs))
