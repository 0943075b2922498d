"""Attention weights, overheard while a model runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from plait.interfaces.attention import Attention

_hooks_lock = threading.Lock()  # torch numbers hooks with an unguarded counter


@contextmanager
def record_attention(module: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """Collect the weights of each attention in `module`, by its name there, in order of first use.

    Each pass over a sequence adds one [N, H, T, S] to an attention's list, even if the queries came
    a token at a time. It is for whole passes, not for a search, whose rows are reordered. An
    attention that ignores its queries, or gives no weights, is left out. Only the calling thread's
    passes are recorded, and those of other threads are unaffected.
    """
    found: dict[str, list[Tensor]] = {}
    thread = threading.get_ident()

    # Another thread may call a hook while it is being added or removed, and then passes no kwargs.
    def ask(_: nn.Module, args: tuple[Any, ...], kwargs: Any = None) -> Any:
        return (args[:5], kwargs | {"weights": True}) if threading.get_ident() == thread else None

    def listener(name: str) -> Any:
        def hear(_: nn.Module, args: tuple[Any, ...], kwargs: Any, result: Any = None) -> None:
            if threading.get_ident() != thread or result[1] is None:
                return
            passes, weights = found.setdefault(name, []), result[1].detach().float()
            positions = args[3] if len(args) > 3 else kwargs["positions"]
            if passes and positions.queries[:, 0].any():  # the same sequence goes on
                earlier = passes.pop()
                earlier = nn.functional.pad(earlier, (0, weights.size(3) - earlier.size(3)))
                weights = torch.cat([earlier, weights], dim=2)
            passes.append(weights)

        return hear

    with ExitStack() as hooks:
        with _hooks_lock:
            for name, attention in _outermost(module):
                if attention.reads_queries:
                    hooks.enter_context(attention.register_forward_pre_hook(ask, with_kwargs=True))
                    hear = listener(name)
                    hooks.enter_context(attention.register_forward_hook(hear, with_kwargs=True))
        yield found


def _outermost(module: nn.Module) -> Iterator[tuple[str, Attention]]:
    """An attention that wraps others speaks for them."""
    inner: set[nn.Module] = set()
    for name, each in module.named_modules():
        if isinstance(each, Attention) and each not in inner:
            inner.update(each.modules())
            yield name, each
