"""The state of the control token that opens a text."""

from typing import Literal

from torch import Tensor, nn

from plait.interfaces import Memory, Pooling, option


class FirstPooling(Pooling, name="first"):
    """The first token's state, as in BERT (Devlin et al. 2019).

    v = h₁, or with `dense`, v = f(W h₁ + b)
    """

    class Options(Pooling.Options):
        dense: Literal["tanh", "relu"] | None = option(
            None, "Add a linear layer with this activation: BERT's is tanh, DistilBERT's relu."
        )

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.dense = nn.Linear(input_dim, input_dim) if options.dense else nn.Identity()
        self.activation = {"tanh": nn.Tanh, "relu": nn.ReLU, None: nn.Identity}[options.dense]()

    def forward(self, memory: Memory) -> Tensor:
        vectors: Tensor = self.activation(self.dense(memory.states[:, 0] * memory.mask[:, :1]))
        return vectors
