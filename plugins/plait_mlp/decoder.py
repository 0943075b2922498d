"""The feed-forward language model (Bengio et al. 2003)."""

import torch
from torch import Tensor

from plait.interfaces import Decoder, Memory, State, option
from plait.nn import CrossAttention, Linear, causal_windows, last_real
from plait_mlp.perceptron import Perceptron, PerceptronOptions


class MlpDecoder(Decoder, name="mlp"):
    """A small network over a window of previous tokens (Bengio et al. 2003).

    hₜ = tanh(W [xₜ₋₂; xₜ₋₁; xₜ] + b), for a window of 3.

    With a source, one more layer reads it: outputₜ = tanh(V [attend(hₜ); hₜ] + c).
    With `direct`, the window stands beside that output.
    """

    class Options(PerceptronOptions, Decoder.Options):
        window: int = option(4, "How many previous tokens are read: n − 1 for an n-gram.", ge=1)
        direct: bool = option(False, "Also connect the window straight to the output.")

    options: Options

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.layers = Perceptron(options.layers, options.window, self.dim, self.dropout)
        if memory_dim is not None:
            self.attention = CrossAttention(options.attention, self.dim, memory_dim)
            self.output = Linear(self.attention.output_dim + self.dim, self.dim)
        self.output_dim += options.direct * options.window * self.dim
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        x, positions = self.enter(x, mask, state)
        windows = causal_windows(x, mask, self.options.window, state)
        outputs = self.layers(windows)
        if state.memory is not None:
            context = self.attention(outputs[-1], positions.queries, mask, state.child("attention"))
            joined = torch.cat([context, outputs[-1]], dim=-1)
            outputs.append(self.output(self.dropout(joined)).tanh())
        *lower, states = outputs
        if self.options.direct:
            states = torch.cat([states, windows], dim=-1)
        return Memory(states, mask, summary=last_real(states, mask), layers=(*lower, states))
