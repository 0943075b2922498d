"""Reads records from files."""

from abc import abstractmethod
from collections.abc import Iterator

from plait.interfaces.batch import Row
from plait.interfaces.options import option
from plait.interfaces.part import Part


class Format(Part, kind="format"):
    """One split of a corpus. `fields` names what the task wants from each record.

    Options of type `File` are hashed, so that an edited file is never served from the cache.
    """

    class Options(Part.Options):
        limit: int | None = option(None, "Use only this many records, from the start.", ge=1)

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options)
        self.fields = fields

    @abstractmethod
    def read(self) -> Iterator[Row]:
        """Every record, in order, with exactly the keys in `fields`. The caller applies `limit`."""

    def revision(self) -> str:
        """What identifies the content beside the options and files, such as a remote version."""
        return ""
