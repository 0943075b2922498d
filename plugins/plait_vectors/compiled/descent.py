"""How the trainer sees an objective's kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from plait import Run

Job = Callable[[float, np.random.Generator], tuple[float, float]]
"""Learns from one batch at a rate, in any thread. Gives its summed loss and its count."""


class Descent(ABC):
    """Updates a model on the CPU in place.

    Attributes:
        words: how many an epoch reads.
        state: what must be saved beside the model, to go on later.
    """

    words: int
    state: dict[str, Tensor]

    @abstractmethod
    def jobs(self, run: Run, words: int, seed: int) -> Iterator[tuple[float, Job]]:
        """One epoch, in jobs that each stand for about `words` of the text, and say how many."""

    def rate(self, first: float, progress: float) -> float:
        """The learning rate when this share of the run is done."""
        return first

    def begin(self) -> None:  # noqa: B027
        """Called before each epoch's jobs."""

    def end(self) -> None:  # noqa: B027
        """Called once they have all stopped. The model must then be whole."""
