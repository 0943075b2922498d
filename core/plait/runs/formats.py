"""The version of all that Plait stores, and the steps that bring an old one up to date."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from plait.errors import PlaitError

FORMAT = 2
"""Raise this when an earlier release would misread what is stored.

In format 2, the checksum of a file of weights also covers its notes, shapes and types.
"""

Kind = Literal["run", "weights", "pipeline", "study"]
Stored = dict[str, Any]

MIGRATIONS: dict[tuple[Kind, int], Callable[[Stored], Stored]] = {}
"""By kind and format, what turns it into the next. A kind that did not change needs no entry."""


class LaterFormat(PlaitError):
    """A file that is whole, and that only a later release can read."""


def upgraded(kind: Kind, stored: Any, file: Path) -> Stored:
    """`stored`, read from `file`, in today's format. A ValueError if it has no format at all."""
    found = stored.get("format") if isinstance(stored, dict) else None
    if type(found) is not int or found < 1:
        raise ValueError("it names no format")
    if found > FORMAT:
        raise LaterFormat(
            f"has format {found}, and this Plait reads up to {FORMAT}. Upgrade Plait.", file=file
        )
    for old in range(found, FORMAT):
        stored = MIGRATIONS.get((kind, old), dict)(stored)
    return {**stored, "format": FORMAT}
