"""No positional encoding."""

from plait.interfaces import PositionalEncoding


class NoPosition(PositionalEncoding, name="none"):
    """Marks nothing: the stack knows only as much of word order as its own layers can tell."""
