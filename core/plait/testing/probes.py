"""Probes: small, correct, unregistered parts that surround the part being checked."""

from typing import cast

import torch
from torch import Tensor, nn

from plait.interfaces import (
    Attention,
    AttentionSite,
    Batch,
    Decoder,
    Embedding,
    Encoder,
    FeedForward,
    KeyValues,
    Memory,
    Mixer,
    Norm,
    Options,
    PositionalEncoding,
    Positions,
    PositionSite,
    ScoredAttention,
    State,
    Vocabulary,
    option,
)
from plait.nn import CrossAttention, SelfAttention, causal_mask, last_real, masked_softmax
from plait.testing.checks import require_shape

Sublayer = Mixer | FeedForward | Norm


class ProbeOptions(Options):
    self_attention: Attention.Options | None = option(None, "The self-attention.")

    def build_self_attention(self, dim: int) -> SelfAttention | None:
        return SelfAttention(self.self_attention, dim) if self.self_attention else None


class ProbeEncoder(Encoder, name="probe"):
    """Concatenates each token with its context, so that no layer hides an error in either."""

    class Options(ProbeOptions, Encoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.self_attention = options.build_self_attention(self.dim)
        self.output_dim += self.self_attention.output_dim if self.self_attention else 0
        self.unmixed = self.self_attention is None
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, positions = self.enter(x, mask)
        contexts = (
            [self.self_attention(x, mask.unsqueeze(1), positions)] if self.self_attention else []
        )
        return Memory(torch.cat([x, *contexts], dim=-1), mask)


class ProbeDecoder(Decoder, name="probe"):
    """Concatenates each token with its self-attention and cross-attention contexts."""

    class Options(ProbeOptions, Decoder.Options):
        pass

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim, memory_dim)
        self.self_attention = options.build_self_attention(self.dim)
        self.cross = CrossAttention(options.attention, self.dim, memory_dim) if memory_dim else None
        self.output_dim += sum(
            each.output_dim for each in (self.self_attention, self.cross) if each
        )
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        x, positions = self.enter(x, mask, state)
        pieces = [x]
        if self.self_attention:
            pieces.append(
                self.self_attention(x, causal_mask(mask, state), positions, state.child("own"))
            )
        if self.cross:
            pieces.append(self.cross(x, positions.queries, mask, state.child("cross")))
        states = torch.cat(pieces, dim=-1)
        return Memory(states, mask, summary=last_real(states, mask))


class SublayerEncoder(Encoder, name="probe"):
    """One part of a block, with no residual connection to hide an error in it."""

    def __init__(self, options: Encoder.Options, input_dim: int, part: Sublayer) -> None:
        super().__init__(options, input_dim)
        self.part = part
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, positions = self.enter(x, mask)
        return Memory(_apply(self.part, x, mask, positions, State(continues=False)), mask)


class SublayerDecoder(Decoder, name="probe"):
    """One mixer, with no residual connection to hide an error in it."""

    def __init__(self, options: Decoder.Options, input_dim: int, part: Sublayer) -> None:
        super().__init__(options, input_dim)
        self.part = part
        self.add_position()

    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        x, positions = self.enter(x, mask, state)
        return Memory(_apply(self.part, x, mask, positions, state.child(0)), mask)


def _apply(part: Sublayer, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
    """Call a part as a block does, and check the shape of its output."""
    if isinstance(part, Norm):
        output, width = part(x), {"dim": x.size(2)}
    elif isinstance(part, Mixer):
        output, width = part(x, mask, positions, state), {"output_dim": part.output_dim}
    elif part.output_dim:
        output, width = part(x, mask), {"output_dim": part.output_dim}
    else:
        return x  # a block leaves this sublayer out
    require_shape("the output", output, N=x.size(0), T=x.size(1), **width)
    return cast("Tensor", output)


class ProbeHeads(Attention, name="probe"):
    """Two dot-product heads, which a positional encoding may rotate and bias."""

    head_dim: int

    def __init__(self, options: "ProbeHeads.Options", site: AttentionSite) -> None:
        super().__init__(options, site)
        self.heads, self.head_dim = 2, site.source_dim // 2

    def project(self, source: Memory, positions: Positions) -> KeyValues:
        return KeyValues(positions.rotate(self._split(source.states)), self._split(source.values))

    def forward(
        self,
        queries: Tensor,
        kv: KeyValues,
        mask: Tensor,
        positions: Positions,
        state: State,
        weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        scores = positions.rotate(self._split(queries)) @ kv.keys.mT / self.head_dim
        if positions.bias is not None:
            scores = scores + positions.bias
        probs = masked_softmax(scores, mask.unsqueeze(1))
        return (probs @ kv.values).transpose(1, 2).flatten(2), probs if weights else None

    def _split(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2)


class ProbeScore(ScoredAttention, name="probe"):
    """One head of scores, which a positional encoding may bias but not rotate."""

    def score(self, queries: Tensor, keys: Tensor) -> Tensor:
        return queries.tanh() @ keys.tanh().mT


class ProbePosition(PositionalEncoding, name="probe"):
    """Changes queries and keys, or attention scores, or both."""

    class Options(PositionalEncoding.Options):
        rotates: bool = option(True, "Rotate queries and keys.")
        biases: bool = option(True, "Bias the attention scores.")

    options: Options

    def __init__(self, options: Options, site: PositionSite) -> None:
        super().__init__(options, site)
        self.heads = site.heads or 1

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        return x * positions.cos()[:, None, :, None].to(x.dtype) if self.options.rotates else x

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        offsets = queries[:, None, :, None] - keys[:, None, None, :]
        return offsets.sin().expand(-1, self.heads, -1, -1) if self.options.biases else None


class ProbeEmbedding(Embedding, name="probe"):
    """A lookup table."""

    def __init__(self, options: "ProbeEmbedding.Options", vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options, vocabulary, dim)
        self.vectors = nn.Parameter(torch.empty(vocabulary.size, dim).normal_(std=0.5))

    @property
    def table(self) -> nn.Parameter:
        return self.vectors

    def forward(self, batch: Batch, side: str) -> Tensor:
        return self.vectors[batch[side]]
