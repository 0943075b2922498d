"""Whatever the stack itself makes of a whole text."""

from torch import Tensor

from plait.interfaces import Memory, Pooling


class SummaryPooling(Pooling, name="summary"):
    """The stack's own summary: where each direction of an RNN or a decoder ends, else the mean."""

    def forward(self, memory: Memory) -> Tensor:
        return memory.summary
