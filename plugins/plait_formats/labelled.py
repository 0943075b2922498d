"""Lines that begin with their label."""

from collections.abc import Iterator
from functools import partial

from plait import PlaitError, notice
from plait.data import read_lines
from plait.interfaces import File, Row, option
from plait_formats.encoded import Encoded
from plait_formats.numbered import Numbered

FASTTEXT = "__label__"
LINES_NAMED = 10


class Labelled(Encoded, Numbered, name="labelled"):
    """A record a line: a label, a space and a text. fastText's `__label__` is taken off."""

    class Options(Encoded.Options, Numbered.Options):
        path: File = option(..., "The file of labelled lines.")

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if not set(fields) <= {"text", "label"}:
            raise options.refuse(
                None,
                f"these lines hold a label and a text, but the task reads {', '.join(fields)}. "
                "Use a table: tsv, csv or jsonl.",
            )

    def read(self) -> Iterator[Row]:
        unlabelled = self._count_unlabelled()
        for number, line in enumerate(self.plain_lines(self.options.path), 1):
            if not line.strip():
                continue
            label, text = [*line.strip().split(maxsplit=1), ""][:2]
            fault = partial(PlaitError, file=self.options.path, line=number)
            if FASTTEXT in text:
                raise fault(f"has {FASTTEXT} after its first word. Give one label, at the start.")
            if unlabelled and not label.startswith(FASTTEXT):
                label, text = "", line.strip()
            row = self.named({"text": text, "label": label.removeprefix(FASTTEXT)}, fault)
            self.place = self.options.path, number
            yield {field: row[field] for field in self.fields}

    def _count_unlabelled(self) -> int:
        """Count the lines of a fastText file that have no label, and name them in a notice."""
        marked, unmarked, first_lines = 0, 0, []
        for number, line in enumerate(read_lines(self.options.path, self.options.encoding), 1):
            if line.lstrip().startswith(FASTTEXT):
                marked += 1
            elif line.strip() and (unmarked := unmarked + 1) <= LINES_NAMED:
                first_lines.append(str(number))
        # With `classes`, every first word is checked, so none can become a class by accident.
        if not (marked and unmarked) or (self.classes and unmarked > marked):
            return 0
        more = f" and {unmarked - LINES_NAMED:,} more" if unmarked > LINES_NAMED else ""
        notice(
            f"{self.options.path}: line(s) {', '.join(first_lines)}{more} lack the {FASTTEXT} that "
            "the others start with, so they are read as unlabelled. Label them or, if a text was "
            "broken over two lines, join them."
        )
        return unmarked
