"""The interface of listeners, which are callbacks that receive training events."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from plait.registry.part import Part


@dataclass(frozen=True)
class Event:
    """A training event.

    Attributes:
        name: `start` (also on resuming), `train` (every `log_every` updates), `valid`, or `stop`
            (always last, however training ends).
        step: the number of updates so far.
        epoch: the number of passes over the data so far, with a fraction.
        progress: the fraction of the run that is done, from 0 to 1.
        seconds: the time spent so far, including the time before any resume.
        values: the metrics, by name.
    """

    name: Literal["start", "train", "valid", "stop"]
    step: int
    epoch: float
    progress: float
    seconds: float
    values: dict[str, float]


class Listener(Part, kind="listener"):
    """A callback that is named in `train.listeners`.

    If it raises an exception, it is removed with a notice, and training continues.
    """

    @abstractmethod
    def on_event(self, event: Event, folder: Path) -> None:
        """Handle an event. `folder` is the run directory."""
