"""Watches training."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from plait.interfaces.part import Part


@dataclass(frozen=True)
class Event:
    """Something that happened in training.

    Attributes:
        name: `start` (also on resuming), `train` (every `log_every` updates), `valid`, or `stop`
            (last, however training ends).
        step: updates made so far.
        epoch: passes made over the data, with a fraction.
        progress: the share of the run that is done, from 0 to 1.
        seconds: time spent so far, over all sittings.
        values: the figures measured, by name.
    """

    name: Literal["start", "train", "valid", "stop"]
    step: int
    epoch: float
    progress: float
    seconds: float
    values: dict[str, float]


class Listener(Part, kind="listener"):
    """Named in `train.listeners`. One that raises is dropped with a notice; training goes on."""

    @abstractmethod
    def on_event(self, event: Event, folder: Path) -> None:
        """`folder` is the run's folder."""
