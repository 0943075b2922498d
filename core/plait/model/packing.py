"""Runs a model's linear layers on packed weights while it scores or predicts."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from plait.model.token_head import TokenHead
from plait.ops.hardware import runs_eagerly_on_cpu
from plait.ops.products import Product

_SMALL = 2**16
"""A weight with fewer entries gains nothing."""

Layer = nn.Linear | TokenHead


class Packing:
    """It serves every `torch.nn.Linear`, so a plugin's parts gain with no code of their own.

    A weight is packed on first use, and again once it has changed. Only the thread that is inside
    `applied` gets the packed weights, and once every thread has left, the model is as it was.
    """

    def __init__(self, kind: type[Product]) -> None:
        self.kind = kind
        self._products: dict[Layer, tuple[object, Product]] = {}

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        with _lock:
            layers = [each for each in model.modules() if isinstance(each, Layer) and _suits(each)]
            forwards = [vars(each).setdefault("forward", _Forward(each)) for each in layers]
            for forward in forwards:
                forward.users += 1
        outer = _thread.scopes
        _thread.scopes = {**outer, **{each: _Scope(self) for each in forwards if each not in outer}}
        try:
            yield
        finally:
            _thread.scopes = outer
            with _lock:
                for forward in forwards:
                    forward.users -= 1
                    if not forward.users and vars(forward.layer).get("forward") is forward:
                        del vars(forward.layer)["forward"]

    def product(self, layer: Layer) -> Product:
        stamp, known = _stamp(layer.weight), self._products.get(layer)
        if known is None or known[0] != stamp:
            known = self._products[layer] = stamp, self.kind(layer.weight)
        return known[1]

    def forget(self) -> None:
        self._products.clear()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of a run packs its own weights."""
        return Packing, (self.kind,)


@dataclass
class _Scope:
    """One thread's use of one layer inside `applied`, for which the weight is checked once."""

    packing: Packing
    product: Product | None = None


class _Thread(threading.local):
    scopes: Mapping["_Forward", _Scope] = {}


_thread, _lock = _Thread(), threading.Lock()


class _Forward:
    """A layer's `forward` while any thread is scoring. For other threads it is the plain one."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.bias, self.users = layer, layer.bias, 0
        self.fit = layer.fit if isinstance(layer, TokenHead) else None

    def __call__(self, input: Tensor) -> Tensor:
        plain = torch.is_grad_enabled() or input.dtype != torch.float32 or not input.numel()
        if plain or not runs_eagerly_on_cpu(input) or not (scope := _thread.scopes.get(self)):
            return type(self.layer).forward(self.layer, input)  # type: ignore[arg-type]
        scope.product = scope.product or scope.packing.product(self.layer)
        return scope.product(input if self.fit is None else self.fit(input), self.bias)


def _suits(layer: Layer) -> bool:
    """Subclasses, and layers that are pruned or already patched, keep their own ways."""
    weight = layer.weight
    patched = not isinstance(vars(layer).get("forward"), _Forward | None)
    ordinary = type(layer) in (nn.Linear, TokenHead) and not patched
    stored = type(weight) is nn.Parameter and weight.is_contiguous() and not weight.is_inference()
    return ordinary and stored and weight.dtype == torch.float32 and weight.numel() >= _SMALL


def _stamp(weight: Tensor) -> object:
    """What changes with a weight. Its version would not do: edits through `.data` keep that."""
    probe = torch.arange(1, weight.size(1) + 1, dtype=weight.dtype, device=weight.device).sin()
    return weight.data_ptr(), (weight.detach() @ probe).numpy().tobytes()
