"""Attention weights, overheard while a model runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from plait.interfaces.attention import LISTENERS, Attention
from plait.interfaces.position import Positions


@contextmanager
def record_attention(module: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect the weights of each attention in `module`, by its name there, in order of first use.

    Each pass over a sequence adds one [N, H, T, S] to an attention's list, even if the queries came
    a token at a time. It is for whole passes, not for a search, whose rows are reordered. An
    attention that ignores its queries, or gives no weights, is left out. Only the calling thread's
    passes are recorded, and those of other threads are unaffected.
    """
    found: dict[str, list[Tensor]] = {}

    def record(name: str, weights: Tensor, positions: Positions) -> None:
        passes, weights = found.setdefault(name, []), weights.detach().float()
        if passes and positions.queries[:, 0].any():  # the same sequence goes on
            earlier = passes.pop()
            earlier = nn.functional.pad(earlier, (0, weights.size(3) - earlier.size(3)))
            weights = torch.cat([earlier, weights], dim=2)
        passes.append(weights)

    listeners = dict(LISTENERS.get())
    for name, attention in _outermost(module):
        if attention.reads_queries:
            listeners[attention] = (*listeners.get(attention, ()), partial(record, name))
    token = LISTENERS.set(listeners)
    try:
        yield found
    finally:
        LISTENERS.reset(token)


def _outermost(module: nn.Module) -> Iterator[tuple[str, Attention]]:
    """An attention that wraps others speaks for them."""
    inner: set[nn.Module] = set()
    for name, each in module.named_modules():
        if isinstance(each, Attention) and each not in inner:
            inner.update(each.modules())
            yield name, each
