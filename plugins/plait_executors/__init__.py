"""Executors, which run a study's jobs."""

from plait import hookimpl
from plait.interfaces import Part
from plait_executors.local import Local
from plait_executors.slurm import Slurm

__all__ = ["Local", "Slurm"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Local, Slurm]
