"""What JSON Lines and hub data sets share: records of nested values, read by dotted paths."""

from functools import partial

from plait import PlaitError
from plait_formats.columns import Column, Columnar, as_text, matches, paths_in
from plait_formats.sentences import SENTENCE_COLUMN, Entry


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
