"""The state at a text's end."""

from torch import Tensor

from plait.interfaces import Memory, Pooling
from plait.nn import last_real


class LastPooling(Pooling, name="last"):
    """The last token's state, as in GPT (Radford et al. 2018): v = hₙ."""

    def forward(self, memory: Memory) -> Tensor:
        return last_real(memory.states, memory.mask)
