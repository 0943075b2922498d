"""Turns a sequence of states into one vector."""

from abc import abstractmethod

from torch import Tensor, nn

from plait.interfaces.memory import Memory
from plait.interfaces.part import Part


class Pooling(Part, nn.Module, kind="pooling"):
    """`input_dim` is the width of the states.

    Attributes:
        output_dim: the width of the result. `input_dim` unless set.
    """

    def __init__(self, options: Part.Options, input_dim: int) -> None:
        super().__init__(options)
        self.output_dim = input_dim

    @abstractmethod
    def forward(self, memory: Memory) -> Tensor:
        """[B, output_dim]. Padding has no effect, and a row with no real token is finite."""
