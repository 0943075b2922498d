"""The files that options name, and their content."""

import hashlib
from pathlib import Path

from plait.data.lines import open_file
from plait.interfaces.options import FILE, Options, slots


def files_in(options: Options) -> dict[str, list[str]]:
    """What each `File` option names, if it is set. Nested options are not looked into."""
    return {
        name: [value] if isinstance(value, str) else value
        for name, slot in slots(type(options)).items()
        if FILE in slot.types and (value := getattr(options, name))
    }


def hash_file(path: Path) -> str:
    with open_file(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
