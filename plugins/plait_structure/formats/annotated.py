"""What the formats of annotated text share."""

from collections.abc import Iterator
from typing import ClassVar

from plait import PlaitError
from plait.data import read_lines
from plait.interfaces import File, Format, option

Line = tuple[int, str]
"""A line's number, and its text."""


class Annotated(Format):
    """One file, which can fill the fields that `holds` names."""

    has_documents = True
    holds: ClassVar[tuple[str, ...]]

    class Options(Format.Options):
        path: File = option(..., "The file.")
        encoding: str | None = option(
            None, "The text encoding, such as cp1252 or gb18030, where it is not UTF-8."
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if lacking := [field for field in fields if field not in (*self.holds, "document")]:
            raise options.refuse(
                None,
                f"{self.name} files hold {', '.join(self.holds)}, but the task reads "
                f"{', '.join(lacking)}. Use another format, or another task.",
            )

    def blocks(self) -> Iterator[list[Line]]:
        """Each run of lines between blank ones."""
        block: list[Line] = []
        for number, line in enumerate(read_lines(self.options.path, self.options.encoding), 1):
            if line.strip():
                block.append((number, line))
            elif block:
                yield block
                block = []
        if block:
            yield block

    def fault(self, message: str, line: int | None = None) -> PlaitError:
        return PlaitError(message, file=self.options.path, line=line)
