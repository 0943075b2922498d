"""The checks on one pass through a stack, and so on an attention or a position in a probe."""

import torch

from plait.interfaces import Decoder, Memory
from plait.nn import last_real
from plait.testing.batches import alone, littered, widened
from plait.testing.checks import checks, require, require_finite, require_same, require_shape
from plait.testing.rigs import StackRig


@checks(
    "shapes",
    "`input_dim`, `dim` and `memory_dim` are taken to be equal, or `self.output_dim` is not the "
    "width returned. End the constructor with `self.add_position()`, and begin `forward` with "
    "`self.enter(...)`. A decoder's summary is `plait.nn.last_real(states, mask)`.",
    basic=True,
)
@torch.no_grad()
def shapes(rig: StackRig) -> None:
    stack = rig.build()
    require(hasattr(stack, "position"), "the constructor did not call `self.add_position()`")
    width = stack.output_dim
    assert isinstance(width, int)
    for batch in (rig.sample(), rig.sample((1,), (1,))):
        memory, mask = rig.call(stack, batch), batch["input.mask"]
        rows, length = mask.shape
        require(isinstance(memory, Memory), f"it gave a {type(memory).__name__}, not a Memory")
        require_shape("`states`", memory.states, B=rows, T=length, output_dim=width)
        require(torch.equal(memory.mask, mask), "the Memory's `mask` is not the one given")
        require_shape("`values`", memory.values, B=rows, T=length, output_dim=width)
        require_shape("`summary`", memory.summary, B=rows, output_dim=width)
        for index, layer in enumerate(memory.layers):
            require_shape(f"`layers[{index}]`", layer, B=rows, T=length, any=layer.size(-1))
        require_finite(rig.run(stack, batch), "on ordinary input")
        if isinstance(stack, Decoder):
            last = {"`summary`": last_real(memory.states, mask)}
            require_same(last, {"`summary`": memory.summary}, "from the last real token's state")


@checks(
    "padding",
    "a softmax, mean, convolution or leftward pass takes in padding, or a length is read from a "
    "tensor's shape. Apply the mask in each layer: what stands at padding is not zero.",
)
@torch.no_grad()
def padding(rig: StackRig) -> None:
    stack, batch = rig.build(), rig.sample()
    expected = rig.read(stack, batch)
    require_same(expected, rig.read(stack, widened(batch, 4)), "with more padding")
    require_same(expected, rig.read(stack, littered(batch)), "with other values under the mask")


@checks(
    "neighbours",
    "a statistic is taken over the batch (a `mean()` or `max()` with no `dim`), or a `view` "
    "stands where a `transpose` is needed.",
)
@torch.no_grad()
def neighbours(rig: StackRig) -> None:
    stack, batch = rig.build(), rig.sample()
    rows = [rig.read(stack, alone(batch, row)) for row in range(len(batch["input"]))]
    apart = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    require_same(apart, rig.read(stack, batch), "when other sentences shared the batch")


@checks(
    "future",
    "a window, a mean or an attention reaches to the right, or the sentence's length is used. "
    "See `plait.nn.causal_mask` and `causal_windows`; an attention must obey each query's mask.",
)
@torch.no_grad()
def future(rig: StackRig) -> None:
    stack, batch = rig.build(), rig.sample((7, 7, 7))
    whole, x, mask = rig.run(stack, batch), batch["input"], batch["input.mask"]
    for seen in (1, 4):
        past = {name: each[:, :seen] for name, each in whole.items() if each.dim() == 3}
        other = torch.cat([x[:, :seen], torch.randn_like(x[:, seen:])], dim=1)
        for when, change in [
            ("when later tokens changed", {"input": other}),
            ("when later tokens were cut", {"input": x[:, :seen], "input.mask": mask[:, :seen]}),
        ]:
            found = rig.run(stack, batch | change)
            require_same(past, {name: found[name][:, :seen] for name in past}, when)
