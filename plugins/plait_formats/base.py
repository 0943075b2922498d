"""What every format that reads text files shares."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import PurePath

from pydantic import ConfigDict, field_validator

from plait import PlaitError, notice
from plait.data import read_lines, uncompressed_name
from plait.errors import suggest
from plait.interfaces import Format, Row, option
from plait_formats.annotations import (
    ANNOTATED,
    PER_WORD,
    SENTENCE_COLUMN,
    Entry,
    Fault,
    annotation_cells,
    group_sentences,
    pack,
    parse_literal,
)


class Encoded(Format):
    """A format whose files may be in another encoding than UTF-8."""

    class Options(Format.Options):
        encoding: str | None = option(
            None, "The text encoding, such as cp1252 or gb18030, where it is not UTF-8."
        )

        @field_validator("encoding")
        @classmethod
        def _known(cls, encoding: str | None) -> str | None:
            try:
                "a".encode(encoding or "utf-8")
            except LookupError:
                raise ValueError("expected an encoding's name, such as cp1252.") from None
            return encoding

    options: Options

    def plain_lines(self, file: str) -> Iterator[str]:
        """For a format with no columns, which would take any table for lines of text."""
        suffix = PurePath(uncompressed_name(file)).suffix[1:].lower()
        if suffix in ("csv", "jsonl"):
            notice(
                f"{file} looks like a table, but is read as `{self.name}`. If it is one, set "
                f"`type: {suffix}`."
            )
        return read_lines(file, self.options.encoding)


class Numbered(Format):
    """A format whose labels may be numbers that stand for names."""

    class Options(Format.Options):
        classes: list[str] | None = option(
            None, "The names of the labels or tags 0, 1, 2 and so on, in that order.", min_length=2
        )

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.classes = options.classes

    def named(self, row: Row, fault: Fault) -> Row:
        """Return the row with names in place of the numbers of its label, or of its tags."""
        if not self.classes:
            return row
        if label := row.get("label", "").strip():
            return row if label in self.classes else row | {"label": self._name(label, fault)}
        if "label" in row or not (tags := row.get("tags", "")):
            return row
        if "\t" in tags:
            names = [self._name(tag.strip(), fault) + "\t" for tag in tags.split("\t")[:-1]]
            return row | {"tags": "".join(names)}
        if tags.startswith(("[[", "[]")) and isinstance(spans := parse_literal(tags), list):
            spans = [(int(start), int(end), self._name(kind, fault)) for start, end, kind in spans]
            return row | {"tags": json.dumps(spans)}
        names = [self._name(tag, fault) for tag in tags.split()]
        return row | {"tags": "\t".join(names) + "\t"}

    def _name(self, label: str, fault: Fault) -> str:
        assert self.classes is not None
        if label in self.classes:
            return label
        number = re.fullmatch(r"(\d{1,9})(\.0*)?", label)
        if not number or int(number[1]) >= len(self.classes):
            raise fault(
                f"has the label {label!r:.60}, but `classes` names the numbers from 0 to "
                f"{len(self.classes) - 1}. Correct one or the other."
            )
        return self.classes[int(number[1])]


Column = str | int
"""A name, or a number that counts from 1."""
OUTPUTS = frozenset(["label", "target", "tags", "heads", "relations", "answers"])
"""The fields that tasks learn to predict."""


class Columnar(Numbered):
    """A format whose records have columns. The task's fields are further options that name them.

    Attributes:
        columns: for each field, the columns whose text is joined to fill it. By default, the one
            of its own name.
        chosen: the fields whose columns the recipe gives.
        sentence_columns: the columns that the recipe names as identifying a row's sentence.
        finds_sentences: whether rows of one word each are joined into sentences.
    """

    class Options(Numbered.Options):
        model_config = ConfigDict(extra="allow")

        sentence: bool | str | int | list[str | int] = option(
            True,
            "Where each row holds one word: the column that identifies its sentence. By default, "
            "one with a name such as `sentence_id`. With false, every row is a sentence.",
        )
        document: str | int | list[str | int] | None = option(
            None, "The column that identifies a record's document, which a study resamples whole."
        )

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.classes and not {"label", "tags"} & set(fields):
            raise options.refuse("classes", "this task reads no `label` or `tags`. Remove it.")
        sentence, annotated = options.sentence, "words" in fields and len(fields) > 1
        self.finds_sentences = annotated and sentence is not False
        self.sentence_columns: list[Column] = []
        given = dict(options.model_extra or {})
        if "document" in fields:
            given["document"] = options.document
        if "sentence" in fields and not isinstance(sentence, bool):  # a plugin's task has the field
            given["sentence"] = sentence
        elif not isinstance(sentence, bool):
            self.sentence_columns = sentence if isinstance(sentence, list) else [sentence]
            if not annotated:
                raise options.refuse("sentence", "this task reads no tagged words. Remove it.")
            if not all(map(_is_column, self.sentence_columns)):
                raise options.refuse("sentence", "expected a column's name, or its number from 1.")
        self.columns: dict[str, list[Column]] = {field: [field] for field in fields}
        self.chosen: set[str] = set()
        for key, value in given.items():
            if key not in fields:
                hint = suggest(key, [*fields, *type(options).model_fields])
                raise options.refuse(
                    key,
                    f"is neither an option of {self.name} nor a field of the task "
                    f"({', '.join(fields)}). {hint}",
                )
            if value is None:
                continue
            columns = value if isinstance(value, list) else [value]
            if not columns or not all(map(_is_column, columns)):
                raise options.refuse(
                    key, "expected a column's name, its number counting from 1, or a list of them."
                )
            self.columns[key] = columns
            self.chosen.add(key)
        self.refuse_leak(lambda column: _plain(column) if isinstance(column, str) else column)

    def refuse_leak(self, place_of: Callable[[Column], object]) -> None:
        """Raise if the model would be given the column that it is to predict.

        A `target` that is exactly the `source` is allowed, since an autoencoder learns to copy.
        """
        places = {field: set(map(place_of, own)) for field, own in self.columns.items()}
        for given, wanted in product(places.keys() - OUTPUTS, places.keys() & OUTPUTS):
            copies = wanted == "target" and places[wanted] == places[given]
            if places[wanted] <= places[given] and not copies:
                raise self.options.refuse(
                    given if given in self.chosen else wanted,
                    f"the column {self.columns[wanted][0]!r} is both the `{wanted}` and part of "
                    f"the `{given}`, so the model would be shown its answer. Take it out of one.",
                )

    def row(self, value_of: Callable[[Column], object], fault: Fault) -> Row:
        """Build a record from its columns' values. `fault` adds the record's place to a message."""
        row, values = {}, {}
        for field, columns in self.columns.items():
            own = [value_of(column) for column in columns]
            if field in ANNOTATED and len(own) == 1:
                values[field] = own[0]
            else:
                row[field] = self._text(field, own, fault)
        if values:
            row |= annotation_cells(row | values, fault)
            row |= {f: self._text(f, [value], fault) for f, value in values.items() if f not in row}
            row = {field: row[field] for field in self.columns}
        return self.named(row, fault)

    def _text(self, field: str, values: list[object], fault: Fault) -> str:
        texts = []
        for column, value in zip(self.columns[field], values, strict=True):
            if field in PER_WORD and isinstance(value, list):
                value = pack(value)
            if isinstance(value, dict | list | bytes):
                inside = next(iter(paths_in(value)), "")
                example = f", such as `{column}.{inside}`" if inside else ""
                raise fault(f"the column {column!r} is not text. Name one that is{example}.")
            texts.append(as_text(value))
        return " ".join(filter(None, texts))

    def rows_of(self, entries: Iterable[Entry]) -> Iterator[Row]:
        """Yield the records, with single words joined into sentences, and keep `place` current."""
        for entry in group_sentences(entries) if self.finds_sentences else entries:
            self.place = None if entry.line is None else (entry.file, entry.line)
            yield entry.row

    def missing(self, column: Column, names: Iterable[str]) -> str:
        """The message for a `column` that is not among `names`."""
        field = next((field for field, own in self.columns.items() if column in own), "sentence")
        return (
            f"has no column {column!r}, only {', '.join(map(repr, names)):.300}. "
            f"Say which holds the {field}, as in `{field}: NAME`."
        )


def matches(name: str, names: Iterable[str]) -> list[int]:
    """Where `name` is among `names`: as it is spelt, or else apart from case and such."""
    spelt = list(names)
    exact = [index for index, each in enumerate(spelt) if each == name]
    return exact or [index for index, each in enumerate(spelt) if _plain(each) == _plain(name)]


def as_text(value: object) -> str:
    """Return a single value as text. None and NaN are empty."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def paths_in(value: object) -> list[str]:
    """Return some dotted paths that lead into a list or a dict, to suggest in a message."""
    if isinstance(value, list):
        return [str(index) for index in range(min(len(value), 3))]
    paths = []
    for key, item in value.items() if isinstance(value, dict) else []:
        paths += [f"{key}.{inner}" for inner in item] if isinstance(item, dict) and item else [key]
    return paths


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _is_column(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else type(value) is int and value >= 1


class Nested(Columnar):
    """A format whose columns may lie inside others: `translation.de`, or `answers.0` in a list."""

    def entry(self, record: object, file: str, line: int | None = None) -> Entry:
        """Pick the task's fields out of the record that stands at this place."""
        fault = partial(PlaitError, file=file, line=line)

        def value_of(column: Column) -> object:
            try:
                return find(record, column)
            except LookupError:
                raise fault(self.missing(column, paths_in(record))) from None

        ids = []
        if self.finds_sentences and isinstance(record, dict) and not self.sentence_columns:
            read = [column for columns in self.columns.values() for column in columns]
            names = [name for name in record if SENTENCE_COLUMN.fullmatch(name)]
            ids = [record[name] for name in sorted(names) if name not in read]
        ids += map(value_of, self.sentence_columns)
        return Entry(self.row(value_of, fault), file, line, tuple(map(as_text, ids)))


def find(value: object, column: Column) -> object:
    """What `column` names in `value`. Raises LookupError if there is no such thing."""
    if isinstance(value, list) and (isinstance(column, int) or column.isdecimal()):
        if not value and not isinstance(column, int):
            return None  # as `answers.text.0` is, where a question has no answer
        return value[column - 1 if isinstance(column, int) else int(column)]
    if isinstance(column, int):
        raise LookupError(column)
    if isinstance(value, dict):
        if column in value:
            return value[column]
        if len(found := matches(column, value)) == 1:
            return list(value.values())[found[0]]
    outer, dot, inner = column.partition(".")
    if not dot:
        raise LookupError(column)
    within = find(value, outer)
    return None if within is None else find(within, inner)
