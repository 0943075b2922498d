"""How weights follow their gradients, and how fast over time."""

from abc import abstractmethod

import torch
from torch import nn

from plait.interfaces.part import Part


class Optimizer(Part, kind="optimizer"):
    @abstractmethod
    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        """An optimizer for the trainable parameters. Its state must be tensors or JSON values."""


class Schedule(Part, kind="schedule"):
    """Scales the learning rate. It keeps no state, so a resumed run cannot lose any."""

    @abstractmethod
    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        """The multiplier for update `step` of `total`, counted from 1.

        `improved` says, for each validation so far, whether it gave a new best score.
        """
