"""A model's modules, with the shapes that pass through them and their parameters."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from plait.interfaces import Embedding, Memory, Outputs, Pooling, collate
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
        side: min(LENGTHS[side], getattr(stacks[side], "limit", None) or LENGTHS[side])
        for side in model.sides()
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
        _trial(model, called=lambda module: any(calls[each] for each in module.modules()))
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


def _trial(model: Model, called: Callable[[nn.Module], bool]) -> None:
    device = next(model.parameters(), torch.empty(0)).device
    batch = collate(
        {
            side: [[model.vocabularies[side].eos] * length] * BATCH
            for side, length in lengths(model).items()
        }
    )
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    encoded, decoded = model.encode(batch), None
    if model.decoder is not None:
        decoded = model.decode(batch, model.decoder.start(encoded, continues=False))
    if (memory := decoded or encoded) is None:
        if model.embedding is not None:
            model.embedding(batch, "source")
        return

    # No task says how to call its heads. One that neither of these ways suits shows no shapes.
    for term in model.terms.values():
        if labels := term.trial_labels(batch):
            first = {name: each * (each.dtype == torch.bool) for name, each in labels.items()}
            with suppress(Exception):  # every label is the first, which any head has
                term.loss(Outputs(encoded, decoded, model.heads), batch | first)
    for head in model.heads.values():
        if not called(head):
            with suppress(Exception):
                head(memory if isinstance(head, Pooling) else memory.states)


def _shapes(value: object) -> Iterator[list[int]]:
    if isinstance(value, Tensor):
        yield list(value.shape)
    elif isinstance(value, Memory):
        yield list(value.states.shape)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _shapes(item)
