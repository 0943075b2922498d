"""Measures each module's FLOPs and the size of its decoding state, by running the model."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from plait.interfaces import State
from plait.interfaces.cost import ReportsCost

Shape = Sequence[int]


def _attention_flops(queries: Shape, keys: Shape, values: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _lstm_flops(x: Shape, input_weight: Shape, hidden_weight: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(x[:-1]) * (math.prod(input_weight) + math.prod(hidden_weight))


def _backward_of(forward: Callable[..., int], skipped: int = 0) -> Callable[..., int]:
    """A product's backward pass is two products. Its kernel takes `skipped` arguments first."""
    return lambda *shapes, **_: 2 * forward(*shapes[skipped:])


def _addmm_flops(_: Shape, left: Shape, right: Shape, *__: Any, **___: Any) -> int:
    return 2 * math.prod(left) * right[-1]


CPU_KERNELS: dict[Any, Callable[..., int]] = {
    torch.ops.aten.addmm_: _addmm_flops,
    torch.ops.aten.baddbmm_: _addmm_flops,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: _backward_of(
        _attention_flops, skipped=1
    ),
    torch.ops.aten.mkldnn_rnn_layer: _lstm_flops,
    torch.ops.aten.mkldnn_rnn_layer_backward: _backward_of(_lstm_flops),
}
"""Formulas for the kernels that torch's counter takes to be free."""


class Costs:
    """The costs of a model's modules on one sequence of `length` tokens.

    Run the model inside `measuring`. A part's own report replaces what was measured.
    """

    def __init__(self, model: nn.Module, length: int) -> None:
        self.model, self.length = model, length
        self._own_flops: Counter[nn.Module] = Counter()
        self._owners: dict[State, nn.Module] = {}  # the last module that was given each state

    @contextmanager
    def measuring(self) -> Iterator[None]:
        counter = FlopCounterMode(display=False, custom_mapping=CPU_KERNELS)
        running, counted = [self.model], 0

        def charge() -> None:
            nonlocal counted
            self._own_flops[running[-1]] += (total := counter.get_total_flops()) - counted
            counted = total

        def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            charge()
            running.append(module)
            for each in (*args, *kwargs.values()):
                if isinstance(each, State) and each.continues:
                    self._owners[each] = module

        def leave(*_: object) -> None:
            charge()
            running.pop()

        with ExitStack() as hooks, torch.no_grad(), counter:
            for each in self.model.modules():
                hooks.enter_context(each.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(each.register_forward_hook(leave, always_call=True))
            yield
            charge()

    def flops(self, module: nn.Module) -> int:
        """Return the forward FLOPs per token of a module and its submodules."""
        total, seen, pending = 0.0, set(), [module]
        while pending:
            if (each := pending.pop()) in seen:
                continue
            seen.add(each)
            if isinstance(each, ReportsCost) and (reported := each.flops(self.length)) is not None:
                total += reported
            else:
                total += self._own_flops[each] / self.length
                pending += each.children()
        return round(total)

    def state_bytes(self, module: nn.Module) -> int:
        """Return the size of the decoding state of a module and its submodules."""
        if isinstance(module, ReportsCost) and (own := module.state_bytes(self.length)) is not None:
            return own
        corrections = (self.state_bytes(each) - self._measured(each) for each in module.children())
        return self._measured(module) + sum(corrections)

    def _measured(self, module: nn.Module) -> int:
        inside = set(module.modules())
        return sum(self._owned(state) for state, owner in self._owners.items() if owner in inside)

    def _owned(self, state: State) -> int:
        """Return the bytes of a state, and of its descendants that no module was given."""
        unclaimed = (each for each in state.children.values() if each not in self._owners)
        return _own_bytes(state) + sum(map(self._owned, unclaimed))


def training_flops(model: nn.Module, loss: Callable[[], Tensor]) -> float:
    """Return the FLOPs of computing `loss` and its gradient. The model is left with no gradient.

    A part that reports its own forward FLOPs is charged three times as many.
    """
    counter = FlopCounterMode(display=False, custom_mapping=CPU_KERNELS)
    unseen, started = 0.0, []

    def enter(*_: object) -> None:
        started.append(counter.get_total_flops())

    def leave(part: Any, args: tuple[Any, ...], _: object) -> None:
        nonlocal unseen
        measured = counter.get_total_flops() - started.pop()
        if not started and args and isinstance(x := args[0], Tensor) and x.dim() > 1:
            unseen += part.flops(x.size(1)) * x.size(0) * x.size(1) - measured

    with ExitStack() as hooks, torch.enable_grad(), counter:
        for each in model.modules():
            if isinstance(each, ReportsCost) and each.flops(1) is not None:
                hooks.enter_context(each.register_forward_pre_hook(enter))
                hooks.enter_context(each.register_forward_hook(leave))
        if (total := loss()).requires_grad:
            total.backward()
    model.zero_grad()
    return counter.get_total_flops() + 3 * unseen


def _own_bytes(state: State) -> int:
    sequences = [each.filled() for each in state.buffers.values()]
    tensors = [*state.per_hypothesis.values(), *state.per_source.values(), *sequences]
    return sum(each.nbytes for each in tensors)
