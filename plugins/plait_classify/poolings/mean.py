"""The average state."""

from torch import Tensor

from plait.interfaces import Memory, Pooling


class MeanPooling(Pooling, name="mean"):
    """The mean of the states, as in Sentence-BERT (Reimers and Gurevych 2019): v = Σₜ hₜ / n."""

    def forward(self, memory: Memory) -> Tensor:
        return Memory(memory.states, memory.mask).summary  # the mean, where a stack gives no other
