"""Position as a share of the sentence."""

from torch import Tensor

from plait.interfaces import PositionalEncoding, PositionSite
from plait_positions.scalar import add_to_half


class Normalized(PositionalEncoding, name="normalized"):
    """A naive scheme: add 0 at the first token, rising to 1 at the last, to half the features.

    It is bounded, but a step means something else in a sentence of another length.
    """

    def __init__(self, options: "Normalized.Options", site: PositionSite) -> None:
        super().__init__(options, site)
        if site.causal:
            raise options.refuse(
                None,
                "normalized positions need the sentence's length, which a decoder does not know "
                "in advance. Use them in an encoder, or choose another, such as `sinusoidal`.",
            )

    def embed(self, x: Tensor, positions: Tensor) -> Tensor:
        return add_to_half(x, positions / positions.amax(1, keepdim=True).clamp(min=1))
