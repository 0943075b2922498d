"""A model's modules, with the shapes that pass through them and their parameters."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from plait.interfaces import Embedding, Memory, collate
from plait.model.model import Model

BATCH = 2
LENGTHS = {"source": 7, "target": 5}
"""Small, and unlike each other, so that each can be told in a shape."""

Shapes = list[list[int]]


@dataclass
class Branch:
    """One module.

    Attributes:
        parameters: its own and its children's, less those that an earlier module holds.
        tied: the names under which those others were counted.
        inputs, outputs: the tensors of its first call. Empty if its `forward` was never called.
        calls: how often that was. A recurrent decoder calls some modules once a token.
    """

    name: str
    type: str
    parameters: int = 0
    tied: list[str] = field(default_factory=list)
    inputs: Shapes = field(default_factory=list)
    outputs: Shapes = field(default_factory=list)
    calls: int = 0
    children: list["Branch"] = field(default_factory=list)


def lengths(model: Model) -> dict[str, int]:
    """The tokens in the trial batch, for each side that the model has."""
    stacks = {"source": model.encoder, "target": model.decoder}
    return {
        side: min(LENGTHS[side], stack.limit or LENGTHS[side])
        for side, stack in stacks.items()
        if stack is not None
    }


def module_tree(model: Model) -> Branch:
    """Pass a trial batch through a model that is in evaluation mode, and note what happens."""
    calls: dict[nn.Module, list[tuple[Shapes, Shapes]]] = {each: [] for each in model.modules()}

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        given = [*args, *kwargs.values()]
        if isinstance(module, Embedding):
            given = [given[0][given[1]]]
        calls[module].append((list(_shapes(given)), list(_shapes(result))))

    with ExitStack() as hooks, torch.no_grad():
        for module in calls:
            hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        _trial(model)
    counted: dict[nn.Parameter, str] = {}
    listed: set[nn.Module] = set()

    def branch(path: tuple[str, ...], module: nn.Module) -> Branch:
        found = Branch(path[-1] if path else "model", type(module).__name__)
        if calls[module]:
            (found.inputs, found.outputs), found.calls = calls[module][0], len(calls[module])
        for name, parameter in module.named_parameters(recurse=False):
            if parameter in counted:
                found.tied.append(counted[parameter])
            else:
                counted[parameter] = ".".join([*path, name])
                found.parameters += parameter.numel()
        listed.add(module)
        for name, child in module.named_children():
            if child not in listed or list(child.parameters()):  # a shared dropout is listed once
                found.children.append(branch((*path, name), child))
        found.parameters += sum(child.parameters for child in found.children)
        return found

    return branch((), model)


def _trial(model: Model) -> None:
    device = next(model.parameters(), torch.empty(0)).device
    batch = collate(
        {
            side: [[model.vocabularies[side].eos] * length] * BATCH
            for side, length in lengths(model).items()
        }
    )
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    memory = model.encode(batch)
    if model.decoder is not None:
        memory = model.decode(batch, model.decoder.start(memory, continues=False))
    if memory is not None and "tokens" in model.heads:
        model.heads["tokens"](memory.states)


def _shapes(value: object) -> Iterator[list[int]]:
    if isinstance(value, Tensor):
        yield list(value.shape)
    elif isinstance(value, Memory):
        yield list(value.states.shape)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _shapes(item)
