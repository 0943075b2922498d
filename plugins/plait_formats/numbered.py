"""What the formats that can hold a label share: names for classes that a file numbers."""

import json
import re
from collections.abc import Callable

from plait import PlaitError
from plait.interfaces import Format, Row, option
from plait_formats.literals import parse_literal

Fault = Callable[[str], PlaitError]
"""Adds a record's place to a message."""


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
