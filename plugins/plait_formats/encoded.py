"""What every format that reads text files shares."""

from pydantic import field_validator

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
