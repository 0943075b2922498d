"""Position as a count."""

from torch import Tensor

from plait.interfaces import PositionalEncoding
from plait_positions.scalar import add_to_half


class Index(PositionalEncoding, name="index"):
    """A naive scheme: add 1, 2, 3, … to half the features. Far along, it drowns the token."""

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        return add_to_half(x, positions + 1)
