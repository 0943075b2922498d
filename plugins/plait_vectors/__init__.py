"""Word and document vectors."""

from plait import hookimpl
from plait.interfaces import Part

__all__: list[str] = []


@hookimpl
def plait_parts() -> list[type[Part]]:
    return []
