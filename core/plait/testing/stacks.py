"""The checks on encoders and decoders, and on an attention or a position inside a probe."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait.interfaces import Batch, Decoder, Memory
from plait.nn import last_real
from plait.testing.checks import checks, require, require_finite, require_same, require_shape
from plait.testing.fixtures import (
    LENGTHS,
    StackFixture,
    fill_padding_with_noise,
    single_row,
    with_extra_padding,
    with_noisy_padding,
)


@checks(
    "shapes",
    "`input_dim`, `dim` and `memory_dim` are assumed to be equal, or `self.output_dim` is not the "
    "width returned. End the constructor with `self.add_position()`, and begin `forward` with "
    "`self.enter(...)`. A decoder's summary is `plait.nn.last_real(states, mask)`.",
    basic=True,
)
@torch.no_grad()
def shapes(fixture: StackFixture) -> None:
    stack = fixture.build()
    require(hasattr(stack, "position"), "the constructor did not call `self.add_position()`")
    width = stack.output_dim
    assert isinstance(width, int)
    for batch in (fixture.sample(), fixture.sample((1,), (1,))):
        memory, mask = fixture.call(stack, batch), batch["input.mask"]
        rows, length = mask.shape
        require(isinstance(memory, Memory), f"it returned a {type(memory).__name__}, not a Memory")
        require_shape("`states`", memory.states, B=rows, T=length, output_dim=width)
        require(torch.equal(memory.mask, mask), "the Memory's `mask` is not the one given")
        require_shape("`values`", memory.values, B=rows, T=length, output_dim=width)
        require_shape("`summary`", memory.summary, B=rows, output_dim=width)
        for index, layer in enumerate(memory.layers):
            require_shape(f"`layers[{index}]`", layer, B=rows, T=length, any=layer.size(-1))
        require_finite(fixture.run(stack, batch), "on ordinary input")
        if isinstance(stack, Decoder):
            last = {"`summary`": last_real(memory.states, mask)}
            require_same(last, {"`summary`": memory.summary}, "from the last real token's state")


@checks(
    "padding",
    "a softmax, mean, convolution or right-to-left pass includes padding, or a length is read "
    "from a tensor's shape. Apply the mask in each layer: values at padding are not zero.",
)
@torch.no_grad()
def padding(fixture: StackFixture) -> None:
    stack, batch = fixture.build(), fixture.sample()
    expected = fixture.run_unpadded(stack, batch)
    require_same(
        expected, fixture.run_unpadded(stack, with_extra_padding(batch, 4)), "with more padding"
    )
    require_same(
        expected,
        fixture.run_unpadded(stack, with_noisy_padding(batch)),
        "with other values under the mask",
    )


@checks(
    "neighbours",
    "a statistic is taken over the batch (a `mean()` or `max()` with no `dim`), or a `view` is "
    "used where a `transpose` is needed.",
)
@torch.no_grad()
def neighbours(fixture: StackFixture) -> None:
    stack, batch = fixture.build(), fixture.sample()
    rows = [
        fixture.run_unpadded(stack, single_row(batch, row)) for row in range(len(batch["input"]))
    ]
    apart = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    require_same(apart, fixture.run_unpadded(stack, batch), "when other sentences shared the batch")


@checks(
    "future",
    "a window, a mean or an attention includes later tokens, or the sentence's length is used. "
    "See `plait.nn.causal_mask` and `causal_windows`; an attention must obey each query's mask.",
)
@torch.no_grad()
def future(fixture: StackFixture) -> None:
    stack, batch = fixture.build(), fixture.sample((7, 7, 7))
    whole, x, mask = fixture.run(stack, batch), batch["input"], batch["input.mask"]
    for seen in (1, 4):
        past = {name: each[:, :seen] for name, each in whole.items() if each.dim() == 3}
        other = torch.cat([x[:, :seen], torch.randn_like(x[:, seen:])], dim=1)
        for when, change in [
            ("when later tokens changed", {"input": other}),
            ("when later tokens were cut", {"input": x[:, :seen], "input.mask": mask[:, :seen]}),
        ]:
            found = fixture.run(stack, batch | change)
            require_same(past, {name: found[name][:, :seen] for name in past}, when)


class _Decoding:
    """Incremental decoding that records each hypothesis's inputs and outputs."""

    def __init__(self, fixture: StackFixture, decoder: nn.Module) -> None:
        self.fixture, self.decoder = fixture, decoder
        self.batch: Batch = fixture.sample()
        self.state = fixture.start(decoder, self.batch)
        self.inputs: list[list[Tensor]] = [[] for _ in LENGTHS]
        self.outputs: list[list[Tensor]] = [[] for _ in LENGTHS]

    def feed(self, *counts: int) -> None:
        """Call the decoder once, with this many non-padding tokens in each row."""
        piece = self.fixture.sample(counts)
        x, mask = piece["input"], piece["input.mask"]
        states = self.decoder(fill_padding_with_noise(x, mask), mask, self.state).states
        for row, count in enumerate(counts):
            self.inputs[row] = [*self.inputs[row], *x[row, :count]]
            self.outputs[row] = [*self.outputs[row], *states[row, :count].clone()]

    def reorder(self, rows: Sequence[int], sources: Sequence[int] | None = None) -> None:
        self.state.reorder(torch.tensor(rows), None if sources is None else torch.tensor(sources))
        self.inputs = [self.inputs[row] for row in rows]
        self.outputs = [self.outputs[row] for row in rows]
        self.batch = {name: each[list(rows)] for name, each in self.batch.items()}

    def require_full_pass(self, when: str) -> None:
        x = pad_sequence([torch.stack(tokens) for tokens in self.inputs], batch_first=True)
        mask = self.fixture.sample([len(tokens) for tokens in self.inputs])["input.mask"]
        whole = self.fixture.call(self.decoder, self.batch | {"input": x, "input.mask": mask})
        pieces = torch.stack([state for states in self.outputs for state in states])
        require_same({"the output": whole.states[mask]}, {"the output": pieces}, when)


@checks(
    "stepping",
    "earlier tokens are not kept in `state`, two layers share one `state.child`, positions are "
    "counted from a tensor's shape, or padding advances the state. A row must continue from its "
    "last non-padding token.",
)
def stepping(fixture: StackFixture) -> None:
    decoder = fixture.build()
    for when, calls, training in [
        ("in steps of 1 token", [(1, 1, 1)] * 6, False),
        ("in steps of 3 tokens", [(3, 3, 3)] * 2, False),
        ("in steps with padded rows", [(3, 0, 1), (0, 1, 1), (1, 3, 0), (2, 2, 2)], False),
        ("in steps under autograd", [(2, 2, 2), (1, 1, 1), (2, 2, 2)], True),
    ]:
        with torch.set_grad_enabled(training):
            decoding = _Decoding(fixture, decoder)
            for counts in calls:
                decoding.feed(*counts)
            decoding.require_full_pass(f"from one full pass when decoded {when}")


@checks(
    "reordering",
    "a hypothesis's tensor is outside `state.per_hypothesis` or does not have N as its first "
    "dimension, or a source's tensor is outside `state.per_source`. With beams there are more rows "
    "than sources: see `plait.nn.per_hypothesis`. An attention with history sets `stateful`.",
)
@torch.no_grad()
def reordering(fixture: StackFixture) -> None:
    decoding = _Decoding(fixture, fixture.build())
    decoding.feed(2, 2, 2)
    for when, rows, sources in [
        ("each source was given two hypotheses", [0, 0, 1, 1, 2, 2], None),
        ("hypotheses were swapped and copied", [1, 0, 3, 3, 5, 4], None),
        ("a finished source was dropped", [1, 0, 4, 5], [0, 2]),
    ]:
        decoding.reorder(rows, sources)
        decoding.feed(*[1] * len(rows))
        decoding.require_full_pass(f"from one full pass after {when}")
