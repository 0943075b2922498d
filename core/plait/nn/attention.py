"""Self-attention and cross-attention with a KV cache, and the recording of attention weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from plait.interfaces.attention import WEIGHT_HOOKS, Attention, AttentionSite, KeyValues
from plait.interfaces.memory import Memory
from plait.interfaces.position import Positions
from plait.interfaces.state import State
from plait.ops.functional import per_hypothesis


def causal_mask(mask: Tensor, state: State) -> Tensor:
    """Return the mask [N, T, S] of the S tokens so far that each of T new tokens may attend to.

    mask [N, T] is False at padding. The new tokens are appended to `state`, so call this once per
    forward pass.
    """
    real = state.append("causal_mask", mask, dim=1)
    new, total = mask.size(1), real.size(1)
    past = torch.ones(new, total, dtype=torch.bool, device=mask.device).tril(total - new)
    return real.unsqueeze(1) & past


class SelfAttention(nn.Module):
    """Self-attention with any `Attention`, and its KV cache. The output has width `output_dim`."""

    def __init__(self, options: Attention.Options, dim: int) -> None:
        super().__init__()
        self.attention = Attention.build(options, AttentionSite(dim, dim, cross=False))
        if self.attention.stateful:
            raise options.refuse(
                None,
                f"{self.attention.name} attention keeps a record of one fixed source, so it can "
                "only be a decoder's `attention`. Choose another for self-attention.",
            )
        self.output_dim = self.attention.output_dim

    def forward(
        self, x: Tensor, mask: Tensor, positions: Positions, state: State | None = None
    ) -> Tensor:
        """Attend from x [N, T, D] to itself and the cache, where mask [N, T or 1, S] is True."""
        state = state or State(continues=False)
        keys, values = self.attention.project(Memory(x, mask[:, -1, -x.size(1) :]), positions)
        kv = KeyValues(state.append("keys", keys, dim=2), state.append("values", values, dim=2))
        if window := self.attention.window:
            mask = mask & ((positions.queries[:, :, None] - positions.keys[:, None]).abs() < window)
        context: Tensor = self.attention(x, kv, mask, positions, state.child("attention"))[0]
        return context


class CrossAttention(nn.Module):
    """Attention to `state.memory` with any `Attention`. The output has width `output_dim`."""

    def __init__(self, options: Attention.Options, query_dim: int, memory_dim: int) -> None:
        super().__init__()
        self.attention = Attention.build(options, AttentionSite(query_dim, memory_dim))
        self.output_dim = self.attention.output_dim

    def forward(self, queries: Tensor, steps: Tensor, mask: Tensor, state: State) -> Tensor:
        """Return the context [N, T, C] for queries [N, T, Q].

        steps [N, T] holds the queries' positions, and mask [N, T] is False at padding.
        """
        memory, cache = state.memory, state.per_source
        assert memory is not None, "cross-attention needs a state that was started with a memory"
        if not cache:
            key_positions = (memory.mask.cumsum(1) - 1).clamp(min=0)
            keys, values = self.attention.project(memory, Positions(key_positions, key_positions))
            if state.continues:  # otherwise every step's matmul would copy them
                keys, values = keys.contiguous(), values.contiguous()
            cache.update(
                keys=keys, values=values, mask=memory.mask.unsqueeze(1), positions=key_positions
            )
        if self.attention.stateful:
            return self._attend_stepwise(queries, steps, mask, state)
        # A source's hypotheses become extra queries against its one copy of the keys.
        sources = len(memory.mask)
        context: Tensor = self.attention(
            queries.reshape(sources, -1, queries.size(-1)),
            KeyValues(cache["keys"], cache["values"]),
            cache["mask"],
            Positions(steps.reshape(sources, -1), cache["positions"]),
            state.child("attention"),
        )[0]
        return context.reshape(*steps.shape, -1)

    def _attend_stepwise(
        self, queries: Tensor, steps: Tensor, mask: Tensor, state: State
    ) -> Tensor:
        rows = {name: per_hypothesis(each, len(queries)) for name, each in state.per_source.items()}
        kv, own = KeyValues(rows["keys"], rows["values"]), state.child("attention")
        contexts = []
        for query, step, real in zip(queries.split(1, 1), steps.split(1, 1), mask.T, strict=True):
            before = dict(own.per_hypothesis)
            positions = Positions(step, rows["positions"])
            contexts.append(self.attention(query, kv, rows["mask"], positions, own)[0])
            for name, new in own.per_hypothesis.items():  # padding must not change the state
                kept = before.get(name, new.new_zeros(()))
                own.per_hypothesis[name] = torch.where(
                    real.view(-1, *[1] * (new.dim() - 1)), new, kept
                )
        return torch.cat(contexts, dim=1)


@contextmanager
def record_attention(module: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect the weights of each attention in `module`, by module name, in order of first use.

    Each pass over a sequence adds one tensor [N, H, T, S] to an attention's list, even if the
    queries came one token at a time. Do not use it during a search, which reorders rows. An
    attention that ignores its queries or returns no weights is left out. Only the calling thread is
    recorded.
    """
    found: dict[str, list[Tensor]] = {}

    def record(name: str, weights: Tensor, positions: Positions) -> None:
        passes, weights = found.setdefault(name, []), weights.detach().float()
        if passes and positions.queries[:, 0].any():  # this call continues the same sequence
            earlier = passes.pop()
            earlier = nn.functional.pad(earlier, (0, weights.size(3) - earlier.size(3)))
            weights = torch.cat([earlier, weights], dim=2)
        passes.append(weights)

    hooks = dict(WEIGHT_HOOKS.get())
    for name, attention in _outermost(module):
        if attention.reads_queries:
            hooks[attention] = (*hooks.get(attention, ()), partial(record, name))
    token = WEIGHT_HOOKS.set(hooks)
    try:
        yield found
    finally:
        WEIGHT_HOOKS.reset(token)


def _outermost(module: nn.Module) -> Iterator[tuple[str, Attention]]:
    """Yield the attentions in `module`, except those nested inside another attention."""
    inner: set[nn.Module] = set()
    for name, each in module.named_modules():
        if isinstance(each, Attention) and each not in inner:
            inner.update(each.modules())
            yield name, each
