"""What every format that reads text files shares."""

from collections.abc import Iterator
from pathlib import PurePath

from pydantic import field_validator

from plait import notice
from plait.data import read_lines, uncompressed_name
from plait.interfaces import Format, option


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
