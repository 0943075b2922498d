"""The checks that apply to every kind of part."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from plait import checkpoint
from plait.config.nodes import Origin
from plait.config.yaml_io import parse, to_yaml
from plait.interfaces import Batch, Decoder, FeedForward, Options
from plait.nn import has_bf16
from plait.nn.building import on_meta_device
from plait.testing.checks import Results, checks, require, require_finite, require_same
from plait.testing.fixtures import Fixture, StackFixture, float_keys, with_noisy_padding


def backward(fixture: Fixture, module: nn.Module, batch: Batch) -> tuple[Results, Batch]:
    """Run a training pass. Return the outputs, and the inputs with their gradients."""
    inputs = {name: batch[name].clone().requires_grad_() for name in float_keys(batch)}
    results = fixture.run_training(
        module, batch | {name: each.clone() for name, each in inputs.items()}
    )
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
    "validated on the meta device, where tensors have no values. Compute such numbers in plain "
    "Python.",
)
def validation(fixture: Fixture) -> None:
    with on_meta_device():
        fixture.construct()


@checks(
    "options",
    "an option's type is one that YAML lacks, such as a Path, an Enum or a function, or a "
    "validator changes a value each time. Use numbers, strings, `Literal`, `File` and lists.",
)
def options(fixture: Fixture) -> None:
    for _, section in fixture.options.walk():
        own = {name: value for name, value in section if not _is_nested(value)}
        read = parse(to_yaml(own), Origin("recipe.yaml", "")).plain()
        loaded = type(section).model_validate(dict(section) | read)
        for name, value in own.items():
            after = getattr(loaded, name)
            require(after == value, f"`{name}` went into a recipe as {value!r}, out as {after!r}")


def _is_nested(value: object) -> bool:
    return any(map(_is_nested, value)) if isinstance(value, list) else isinstance(value, Options)


@checks(
    "repeating",
    "a value from one call is stored on the module instead of in `state`; dropout ignores "
    "`self.training`; or an input is changed in place, as by `x += ...`.",
    basic=True,
)
@torch.no_grad()
def repeating(fixture: Fixture) -> None:
    module, a, b = fixture.build(), fixture.sample(), fixture.sample((4, 7, 3), (6, 2, 4))
    unused, given = copy.deepcopy(module), copy.deepcopy(a)
    first = copy.deepcopy(fixture.run_unpadded(module, given))
    for name in a:
        require(torch.equal(a[name], given[name]), f"the part wrote into the `{name}` given to it")
    second = copy.deepcopy(fixture.run_unpadded(module, b))
    require_same(first, fixture.run_unpadded(module, a), "when A was given again after B")
    require_same(fixture.run_unpadded(unused, b), second, "for B when A had been given first")


@checks(
    "empty",
    "a softmax over nothing but -inf, a division by a length of 0, or a mean of no terms. Use "
    "`plait.nn.masked_softmax`, and `.clamp(min=1)` on lengths.",
)
def empty(fixture: Fixture) -> None:
    for when, batch in [
        ("when some rows have no real token", fixture.sample((0, 4, 0), (2, 0, 0))),
        ("when no row has a real token", fixture.empty_batch()),
    ]:
        module = fixture.build()
        results, inputs = backward(fixture, module, batch)
        require_finite(results | gradients_of(fixture.find_part(module), inputs), when)


@checks(
    "gradients",
    "a layer is built but not used in this setting, or `.detach()`, `.data` or rounding cuts the "
    "graph. Build only what `forward` uses: unused parameters break distributed training.",
)
def gradients(fixture: Fixture) -> None:
    module, batch = fixture.build(), with_noisy_padding(fixture.sample())
    part, (_, inputs) = fixture.find_part(module), backward(fixture, module, batch)
    idle = set(_idle_expert_parameters(part))
    trained = {
        f"`{name}`": each
        for name, each in part.named_parameters()
        if each.requires_grad and each not in idle
    }
    # A scalar that shifts all of a softmax's scores is harmless, and its gradient may be 0.
    unused = [
        name
        for name, each in (trained | {f"the {name}": x for name, x in inputs.items()}).items()
        if each.grad is None or (each.numel() > 1 and not each.grad.any())
    ]
    require(not unused, f"no gradient reaches {', '.join(unused)}")
    require_finite(gradients_of(part, inputs), "on ordinary input")


def _idle_expert_parameters(part: nn.Module) -> Iterator[Tensor]:
    """Yield the parameters of experts that got no token, from lists in which some did."""
    networks = (each for each in part.modules() if isinstance(each, FeedForward))
    for experts in (each for network in networks for each in network.modules()):
        if isinstance(experts, nn.ModuleList | nn.ModuleDict):
            members = [list(each.parameters()) for each in experts.children()]
            idle = [
                each
                for each in members
                if not any(x.grad is not None and x.grad.any() for x in each)
            ]
            if len(idle) < len(members):
                yield from (parameter for each in idle for parameter in each)


@checks(
    "saving",
    "a random or learned tensor is outside `state_dict()`. Make it a Parameter or a persistent "
    "buffer, and hold layers in a ModuleList, not a list.",
)
@torch.no_grad()
def saving(fixture: Fixture) -> None:
    saved, fresh, batch = fixture.build(), fixture.build(), fixture.sample()
    fixture.run(saved.train(), fixture.sample())  # running statistics must be saved too
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "weights.safetensors")
        checkpoint.save_tensors(file, checkpoint.weights_of(saved))
        checkpoint.load_into(fresh, checkpoint.load_tensors(file)[0], file)
    require_same(
        fixture.run_unpadded(saved.eval(), batch),
        fixture.run_unpadded(fresh, batch),
        "after saving and loading",
    )


@checks(
    "bf16",
    "an operation that autocast does not cover (an indexed write, `scatter`, `lerp`) mixes "
    "float32 and bfloat16, or a sum needs more than 8 bits of precision. Cast with "
    "`.to(x.dtype)`, or use `.float()`.",
)
def bf16(fixture: Fixture) -> None:
    module, batch = fixture.build(), fixture.sample()
    with torch.no_grad():
        expected = fixture.run_unpadded(module, batch)
    # Under autocast, the input from the previous part may have either dtype.
    for given in (batch, batch | {name: batch[name].bfloat16() for name in float_keys(batch)}):
        with _autocast():
            found = _infer(fixture, module, given)
        if any(isinstance(each, FeedForward) for each in module.modules()):
            found = _without_worst_tokens(expected, found)
        require_same(expected, found, "in mixed precision", tolerance=0.25)
    with _autocast():
        results, inputs = backward(fixture, module, batch)
    require_finite(results | gradients_of(fixture.find_part(module), inputs), "in mixed precision")


def _without_worst_tokens(expected: Results, found: Results) -> Results:
    """Excuse the worst quarter of the tokens, since rounding may change a router's choice."""
    require_finite(found, "in mixed precision")
    excused = {}
    for name, before in expected.items():
        after = found[name].to(before)
        worst = (after - before).abs().amax(1).topk(len(before) // 4).indices
        excused[name] = after.index_copy(0, worst, before[worst])
    return excused


@checks(
    "device",
    "`torch.zeros`, `torch.arange` or the like is called without `device=x.device`, or a tensor "
    "is a plain attribute, which `.to(device)` leaves behind. Use `register_buffer` for it.",
)
def device(fixture: Fixture) -> None:
    module, batch = fixture.build(), fixture.sample()
    for prefix, each in fixture.find_part(module).named_modules():
        for name, value in vars(each).items():
            stays = isinstance(value, Tensor) and value.dim() > 0
            label = f"{prefix}.{name}".lstrip(".")
            require(not stays, f"`{label}` would stay on the CPU when the part moves to a GPU")
    # With the part on the CPU, `meta` simulates a default device that the part is not on.
    with torch.device("meta"), _ForbidDefaultDevice():
        backward(fixture, module, batch)
        expected = _infer(fixture, module, batch)
    if torch.cuda.is_available():
        module, batch = module.cuda(), {name: each.cuda() for name, each in batch.items()}
        require_same(expected, _infer(fixture, module, batch), "on the GPU", tolerance=0.02)
        backward(fixture, module, batch)


@torch.no_grad()
def _infer(fixture: Fixture, module: nn.Module, batch: Batch) -> Results:
    """Run a full pass. A decoder also takes single steps, which often use different code."""
    module.eval()
    if isinstance(fixture, StackFixture) and isinstance(module, Decoder):
        state = fixture.start(module, batch)
        for step in (slice(0, 3), slice(3, 4), slice(4, 5)):
            module(batch["input"][:, step], batch["input.mask"][:, step], state)
    return fixture.run_unpadded(module, batch)


@contextmanager
def _autocast() -> Iterator[None]:
    """Enter bf16 autocast. If the CPU lacks bf16, disable oneDNN, whose RNNs would fail."""
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(enabled and has_bf16(torch.device("cpu")))
    try:
        with torch.autocast("cpu", torch.bfloat16):
            yield
    finally:
        torch._C._set_mkldnn_enabled(enabled)


class _ForbidDefaultDevice(TorchFunctionMode):
    """Fails at the line that creates a tensor on the default device, which many ops accept."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (isinstance(result, Tensor) and result.is_meta):
            return result
        require(result.dim() == 0, f"`{func.__name__}` made a tensor on the default device")
        # A scalar on the CPU mixes with tensors on any device.
        return func(*args, **(kwargs or {}) | {"device": "cpu"})
