"""Executors, which run a study's jobs."""

from plait import hookimpl
from plait.interfaces import Part
from plait_executors.local import Local

__all__ = ["Local"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Local]
