"""Step, then attend (Luong et al. 2015)."""

import torch
from torch import Tensor, nn

from plait.interfaces import State
from plait.nn import CrossAttention, Dropout, Linear
from plait_recurrent.cell import advance
from plait_recurrent.layers import Layers
from plait_recurrent.stepping import token_by_token


class LuongOrder(nn.Module):
    """hₜ = cell(hₜ₋₁, xₜ);  cₜ = attend(hₜ);  outputₜ = tanh(W [cₜ; hₜ])

    With input feeding, the cell reads [xₜ; outputₜ₋₁].
    """

    def __init__(self, attention: CrossAttention, dim: int, dropout: Dropout, feeds: bool) -> None:
        super().__init__()
        self.attention = attention
        self.dropout = dropout
        self.fed_dim = dim if feeds else 0
        self.output = Linear(attention.output_dim + dim, dim, bias=False)

    def forward(
        self, layers: Layers, x: Tensor, steps: Tensor, mask: Tensor, state: State
    ) -> list[Tensor]:
        """Each layer's states, then the output."""

        def read(x: Tensor, steps: Tensor, mask: Tensor) -> list[Tensor]:
            states = layers(x, mask, state)
            context = self.attention(states[-1], steps, mask, state.child("attention"))
            output = self.output(torch.cat([context, states[-1]], dim=-1)).tanh()
            return [*states, self.dropout(output)]

        def feed(x: Tensor, steps: Tensor, mask: Tensor) -> list[Tensor]:
            fed = state.per_hypothesis["fed"]
            outputs = read(torch.cat([x, fed], dim=-1), steps, mask)
            state.per_hypothesis["fed"] = advance(fed, outputs[-1], mask, state)
            return outputs

        if not self.fed_dim:
            return read(x, steps, mask)
        state.per_hypothesis.setdefault("fed", x.new_zeros(len(x), 1, self.fed_dim))
        return token_by_token(feed, x, steps, mask)
