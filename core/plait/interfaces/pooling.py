"""The interface of poolings."""

from abc import abstractmethod

from torch import Tensor, nn

from plait.interfaces.memory import Memory
from plait.registry.part import Part


class Pooling(Part, nn.Module, kind="pooling"):
    """Reduces a sequence of states, each `input_dim` wide, to one vector.

    Attributes:
        output_dim: the width of the result. `input_dim` by default.
    """

    def __init__(self, options: Part.Options, input_dim: int) -> None:
        super().__init__(options)
        self.output_dim = input_dim

    @abstractmethod
    def forward(self, memory: Memory) -> Tensor:
        """Return [B, output_dim]. Padding must have no effect, and an empty row must be finite."""
