"""What training does to a stack's layers: layer-wise learning rates, compiling and recomputing."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from plait.errors import PlaitError, explain
from plait.model import Model
from plait.training.gradient import GradientTrainer

Forward = Callable[..., Any]


def scale_lr_by_layer(
    optimizer: torch.optim.Optimizer, model: Model, decay: float, heads: float
) -> None:
    """Split the optimizer's groups, and scale the rate of a layer n below the heads by decayⁿ."""
    depths, groups = depths_of(model), []
    for group in optimizer.param_groups:
        by_depth = defaultdict(list)
        for parameter in group["params"]:
            by_depth[depths.get(parameter, 0)].append(parameter)
        groups += [
            group | {"params": own, "lr": group["lr"] * (decay**depth if depth else heads)}
            for depth, own in sorted(by_depth.items())
        ]
    optimizer.param_groups[:] = groups


def depths_of(model: Model) -> dict[nn.Parameter, int]:
    """How many layers below the heads each weight is. Those of the heads are left out."""
    # With no stack, the embedding is the one layer below the heads.
    depths = {each: 1 for embedding in model.sides().values() for each in embedding.parameters()}
    for side, stack in (("target", model.decoder), ("source", model.encoder)):
        if stack is None:
            continue
        depths |= dict.fromkeys(stack.parameters(), 1)  # what stands above its layers is the top
        columns = list(_columns(stack)) or [[stack]]
        for layers in columns:
            for depth, layer in enumerate(reversed(layers), 1):
                depths |= dict.fromkeys(layer.parameters(), depth)
        entrance = (model.embedding_of(side), stack.entry, stack.position, stack.input_norm)
        for module in filter(None, entrance):
            depths |= dict.fromkeys(module.parameters(), max(map(len, columns)) + 1)
    return depths


def _columns(module: nn.Module) -> Iterator[list[nn.Module]]:
    """Its outermost lists of layers. A stack with two directions has one for each."""
    if isinstance(module, nn.ModuleList):
        yield list(module)
    else:
        for child in module.children():
            yield from _columns(child)


@contextmanager
def wrapped_layers(model: Model, options: GradientTrainer.Options) -> Iterator[None]:
    """Compile or checkpoint each layer while it trains. Names and inference are unaffected."""
    wrappers = [_compiled] * options.compile + [_checkpointed] * options.recompute
    layers = list(model.layers().values()) if wrappers else []
    for layer in layers:
        forward: Forward = layer.forward
        for wrap in wrappers:
            forward = wrap(forward)
        vars(layer)["forward"] = _while_learning(forward, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _while_learning(forward: Forward, plain: Forward) -> Forward:
    return lambda *args, **kwargs: (forward if torch.is_grad_enabled() else plain)(*args, **kwargs)


def _compiled(forward: Forward) -> Forward:
    """Layers of one class share their compiled code, which serves batches of any shape."""
    from torch._dynamo.exc import TorchDynamoException

    compiled = torch.compile(forward, dynamic=True)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        try:
            return compiled(*args, **kwargs)
        except TorchDynamoException as error:
            raise PlaitError(
                f"a layer could not be compiled ({explain(error)[:300]}). Compiling needs a C++ "
                "compiler, and Triton for a GPU. Install what is missing, or remove "
                "`train.compile`."
            ) from error

    return wrapped


def _checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `forward` in activation checkpointing (Chen et al. 2016).

    A layer changes what it is given: it advances a State, and fills caches such as a position
    bias. So the second run gets a copy of the arguments as the first found them.
    """

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        fresh = [(args, kwargs)]
        before = _snapshot(fresh[0], {})

        def call(*_: Tensor) -> Any:
            positional, named = fresh.pop() if fresh else _snapshot(before, {})
            return forward(*positional, **named)

        # From these torch learns which device's generator to wind back, for the same dropout.
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        return checkpoint(call, *tensors, use_reentrant=False)

    return wrapped


def _snapshot(value: Any, copies: dict[int, Any]) -> Any:
    """A copy of containers and plain objects, which shares their tensors and modules."""
    if type(value) in (list, tuple):
        return type(value)(_snapshot(each, copies) for each in value)
    if type(value) is dict:
        return {key: _snapshot(each, copies) for key, each in value.items()}
    if isinstance(value, Tensor) or callable(value) or not hasattr(value, "__dict__"):
        return value
    if id(value) not in copies:
        twin = copies[id(value)] = copy.copy(value)
        vars(twin).update(_snapshot(vars(value), copies))
    return copies[id(value)]
