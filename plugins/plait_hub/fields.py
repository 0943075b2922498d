"""What Plait knows about each field of a checkpoint's JSON files.

A field is known (followed, or without effect on the output), supported at one value only, or
unknown. Any other value of the second kind is refused, and the importer lists the third kind in a
notice. So no field is ignored silently.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from plait_hub.checkpoint import Checkpoint, Config
from plait_hub.settings import spelt


@dataclass(frozen=True)
class Fields:
    """The fields of one kind of file.

    Attributes:
        known: those that are followed, or that cannot change the output.
        fixed: those that Plait cannot follow, each with the value that turns it off. Null and an
            empty list or mapping always do.
    """

    known: Collection[str]
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def check(self, checkpoint: Checkpoint, file: str, content: Config) -> list[str]:
        """Record the unknown fields in `checkpoint`, and describe each unsupported value."""
        given = {name: value for name, value in content.items() if value not in (None, [], {})}
        if unknown := [name for name in given if name not in self.known and name not in self.fixed]:
            checkpoint.unknown_fields[file] = unknown
        return [
            unsupported(name, given[name], spelt(off))
            for name, off in self.fixed.items()
            if name in given and given[name] != off
        ]


def unsupported(name: str, value: object, expected: str) -> str:
    return f"`{name}` is {spelt(value):.60}, not {expected}"


def cannot_follow(file: str, problems: list[str]) -> str:
    return f"Plait cannot follow its {file}: {'; '.join(problems)}."


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())
