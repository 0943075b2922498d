"""Attend, then step (Bahdanau et al. 2015)."""

import torch
from torch import Tensor, nn

from plait.interfaces import State
from plait.nn import CrossAttention, Dropout, Linear
from plait_recurrent.layers import Layers
from plait_recurrent.stepping import token_by_token


class BahdanauOrder(nn.Module):
    """cₜ = attend(sₜ₋₁);  sₜ = cell(sₜ₋₁, [xₜ; cₜ]);  outputₜ = maxout(W [sₜ; cₜ; xₜ] + b)

    With a fixed context, this is the decoder of Cho et al. (2014). Neither paper has the layer norm
    that follows the maxout, which gives the output the scale that a tied softmax expects.
    """

    def __init__(self, attention: CrossAttention, dim: int, dropout: Dropout) -> None:
        super().__init__()
        self.attention = attention
        self.dropout = dropout
        self.fed_dim = attention.output_dim
        self.output = Linear(dim + attention.output_dim + dim, 2 * dim)
        self.norm = nn.LayerNorm(dim)

    def forward(
        self, layers: Layers, x: Tensor, steps: Tensor, mask: Tensor, state: State
    ) -> list[Tensor]:
        """Each layer's states, then the output."""

        def read(x: Tensor, steps: Tensor, mask: Tensor) -> list[Tensor]:
            queries = layers.top(state).expand_as(x)
            context = self.attention(queries, steps, mask, state.child("attention"))
            return [*layers(torch.cat([x, context], dim=-1), mask, state), context]

        if self.attention.attention.reads_queries:
            *states, context = token_by_token(read, x, steps, mask)
        else:  # no context waits for a state, so the fused kernel takes all tokens at once
            *states, context = read(x, steps, mask)
        joined = torch.cat([self.dropout(states[-1]), self.dropout(context), x], dim=-1)
        return [*states, self.norm(torch.maximum(*self.output(joined).chunk(2, dim=-1)))]
