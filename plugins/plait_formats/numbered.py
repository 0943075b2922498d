"""What the formats that can hold a label share: names for classes that a file numbers."""

import re
from collections.abc import Callable

from plait import PlaitError
from plait.interfaces import Format, Row, option

Fault = Callable[[str], PlaitError]
"""Adds a record's place to a message."""


class Numbered(Format):
    """A format whose labels may be numbers that stand for names."""

    class Options(Format.Options):
        classes: list[str] | None = option(
            None, "The names of the labels 0, 1, 2 and so on, in that order.", min_length=2
        )

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.classes = options.classes

    def named(self, row: Row, fault: Fault) -> Row:
        """The row with its label's name in place of its number."""
        label = row.get("label", "").strip()
        if not self.classes or not label or label in self.classes:
            return row
        number = re.fullmatch(r"(\d{1,9})(\.0+)?", label)
        if not number or int(number[1]) >= len(self.classes):
            raise fault(
                f"has the label {label!r:.60}, but `classes` names the numbers from 0 to "
                f"{len(self.classes) - 1}. Correct one or the other."
            )
        return row | {"label": self.classes[int(number[1])]}
