"""A learned weighting of the states."""

from torch import Tensor, nn

from plait.interfaces import Memory, Pooling, option
from plait.nn import masked_softmax


class AttentionPooling(Pooling, name="attention"):
    """A mean weighted by attention from one learned query (Yang et al. 2016).

    αₜ = softmaxₜ(uᵀ tanh(W hₜ + b)),  v = Σₜ αₜ hₜ
    """

    class Options(Pooling.Options):
        dim: int | None = option(None, "The query's width. That of the states if not set.", ge=1)

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.key = nn.Linear(input_dim, options.dim or input_dim)
        self.query = nn.Linear(self.key.out_features, 1, bias=False)

    def weights(self, memory: Memory) -> Tensor:
        """α, as [B, S]."""
        return masked_softmax(self.query(self.key(memory.states).tanh()).squeeze(-1), memory.mask)

    def forward(self, memory: Memory) -> Tensor:
        weights = self.weights(memory).to(memory.states.dtype)
        return (weights.unsqueeze(1) @ memory.states).squeeze(1)
