"""The methods by which a part may report what it costs."""


class ReportsCost:
    """Override these only if measuring cannot see the cost, as with a compiled kernel."""

    def flops(self, length: int) -> float | None:
        """Return the forward FLOPs per token in a sequence of `length`, submodules included.

        With None, Plait runs the part, and counts its matmuls, convolutions and attention.
        """
        return None

    def state_bytes(self, length: int) -> int | None:
        """Return the size of one hypothesis's decoding state after `length` tokens.

        With None, Plait decodes, and measures what the part keeps in its `State`.
        """
        return None
