"""The interfaces of optimizers and learning-rate schedules."""

from abc import abstractmethod

import torch
from torch import nn

from plait.registry.part import Part


class Optimizer(Part, kind="optimizer"):
    """Creates the torch optimizer for a model."""

    @abstractmethod
    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        """Return an optimizer for the trainable parameters, with a state of tensors and JSON."""


class Schedule(Part, kind="schedule"):
    """Scales the learning rate. It is stateless, so resuming has nothing to restore."""

    @abstractmethod
    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        """Return the learning rate's multiplier for update `step` of `total`, counted from 1.

        `improved` says, for each validation so far, whether it gave a new best score.
        """
