"""Position as a count."""

from torch import Tensor

from plait.interfaces import PositionalEncoding


class Index(PositionalEncoding, name="index"):
    """A naive scheme: add 1, 2, 3, … to every feature. Far along, it drowns the token."""

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        return x + (positions + 1).unsqueeze(-1)
