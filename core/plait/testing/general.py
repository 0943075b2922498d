"""The checks that every kind of part takes."""

import copy
import tempfile
from pathlib import Path

import torch
from torch import nn

from plait.config.nodes import Origin
from plait.config.yaml_io import parse, to_yaml
from plait.interfaces import Batch, Options
from plait.runs import weights
from plait.runs.uninitialised import shapes_only
from plait.testing.batches import vectors
from plait.testing.checks import Results, checks, require, require_finite, require_same
from plait.testing.rigs import Rig


def backward(rig: Rig, module: nn.Module, batch: Batch) -> tuple[Results, Batch]:
    """One training pass. Gives its results, and the input vectors with their gradients."""
    inputs = {name: batch[name].clone().requires_grad_() for name in vectors(batch)}
    results = rig.run(module.train(), batch | {name: each.clone() for name, each in inputs.items()})
    # Uneven weights, since the plain sum of a normalised vector is a constant.
    torch.stack([(x * torch.rand_like(x)).float().sum() for x in results.values()]).sum().backward()
    return results, inputs


def gradients_of(part: nn.Module, inputs: Batch) -> Results:
    named: Results = {f"`{name}`": each for name, each in part.named_parameters()}
    named |= {f"the {name}": each for name, each in inputs.items()}
    return {f"the gradient of {name}": x.grad for name, x in named.items() if x.grad is not None}


@checks(
    "validation",
    "the constructor reads a tensor's values (`.item()`, `.tolist()`, `if tensor`). A recipe is "
    "validated on the meta device, where tensors have none. Work such numbers out in plain Python.",
)
def validation(rig: Rig) -> None:
    with shapes_only():
        rig.construct()


@checks(
    "options",
    "an option's type is one that YAML lacks, such as a Path, an Enum or a function, or a "
    "validator changes a value each time. Use numbers, strings, `Literal`, `File` and lists.",
)
def options(rig: Rig) -> None:
    for _, section in rig.options.walk():
        own = {name: value for name, value in section if not _nests(value)}
        read = parse(to_yaml(own), Origin("recipe.yaml", "")).plain()
        loaded = type(section).model_validate(dict(section) | read)
        for name, value in own.items():
            after = getattr(loaded, name)
            require(after == value, f"`{name}` went into a recipe as {value!r}, out as {after!r}")


def _nests(value: object) -> bool:
    return any(map(_nests, value)) if isinstance(value, list) else isinstance(value, Options)


@checks(
    "repeating",
    "something from a call is kept on the module, where it belongs in `state`; dropout ignores "
    "`self.training`; or an input is changed in place, as by `x += ...`.",
    basic=True,
)
@torch.no_grad()
def repeating(rig: Rig) -> None:
    module, a, b = rig.build(), rig.sample(), rig.sample((4, 7, 3), (6, 2, 4))
    unused, given = copy.deepcopy(module), copy.deepcopy(a)
    first = copy.deepcopy(rig.read(module, given))
    for name in a:
        require(torch.equal(a[name], given[name]), f"the part wrote into the `{name}` given to it")
    second = copy.deepcopy(rig.read(module, b))
    require_same(first, rig.read(module, a), "when A was given again after B")
    require_same(rig.read(unused, b), second, "for B when A had been given first")


@checks(
    "empty",
    "a softmax over nothing but -inf, a division by a length of 0, or a mean of no terms. Use "
    "`plait.nn.masked_softmax`, and `.clamp(min=1)` on lengths.",
)
def empty(rig: Rig) -> None:
    for when, batch in [
        ("when some rows have no real token", rig.sample((0, 4, 0), (2, 0, 0))),
        ("when no row has a real token", rig.nothing()),
    ]:
        module = rig.build()
        results, inputs = backward(rig, module, batch)
        require_finite(results | gradients_of(rig.part_in(module), inputs), when)


@checks(
    "gradients",
    "a layer is built but not used in this setting, or `.detach()`, `.data` or a rounding cuts "
    "the graph. Build only what `forward` uses: an idle parameter stops training on many devices.",
)
def gradients(rig: Rig) -> None:
    module = rig.build()
    part, (_, inputs) = rig.part_in(module), backward(rig, module, rig.sample())
    trained = {f"`{name}`": each for name, each in part.named_parameters() if each.requires_grad}
    # A lone number that shifts all of a softmax's scores is harmless, and its gradient may be 0.
    idle = [
        name
        for name, each in (trained | {f"the {name}": x for name, x in inputs.items()}).items()
        if each.grad is None or (each.numel() > 1 and not each.grad.any())
    ]
    require(not idle, f"no gradient reaches {', '.join(idle)}")
    require_finite(gradients_of(part, inputs), "on ordinary input")


@checks(
    "saving",
    "a random or learned tensor is outside `state_dict()`. Make it a Parameter or a persistent "
    "buffer, and hold layers in a ModuleList, not a list.",
)
@torch.no_grad()
def saving(rig: Rig) -> None:
    saved, fresh, batch = rig.build(), rig.build(), rig.sample()
    rig.run(saved.train(), rig.sample())  # running statistics must be saved too
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "weights.safetensors")
        weights.write(file, weights.weights_of(saved))
        weights.fill(fresh, weights.read(file)[0], file)
    require_same(rig.read(saved.eval(), batch), rig.read(fresh, batch), "after saving and loading")
