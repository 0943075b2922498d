"""What the schemes that act on attention scores share."""

from plait.interfaces import PositionalEncoding, PositionSite


def require_heads(encoding: PositionalEncoding, site: PositionSite) -> int:
    """The number of heads whose scores `encoding` can act on. Refuses a stack that has none."""
    if site.heads is None:
        raise encoding.options.refuse(
            None,
            f"{encoding.name} positions act on the scores of self-attention, and this stack has "
            "none. Use a stack with self-attention, such as a `transformer` with `multi_head`, "
            "or positions that mark the input, such as `sinusoidal` or `learned`.",
        )
    return site.heads
