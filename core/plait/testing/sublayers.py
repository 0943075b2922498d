"""The checks on a block's parts: mixers, feed-forward networks and norms."""

from dataclasses import replace

import torch
from torch import Tensor

from plait.interfaces import Batch, State
from plait.testing import general, stacks
from plait.testing.checks import Check, checks, require, require_finite, require_same, require_shape
from plait.testing.fixtures import LENGTHS, SublayerFixture, fill_padding_with_noise

LONG = 300
"""More tokens than the usual chunk sizes, and a multiple of none."""


@checks(
    "shapes",
    "the width is not taken from `site.dim` (a norm's `dim`), the heads are not joined again, or "
    "`self.output_dim` is not the width returned. Padding may be a vector of zeros, and a norm "
    "takes any number of leading dimensions.",
    basic=True,
)
@torch.no_grad()
def shapes(fixture: SublayerFixture) -> None:
    stack = fixture.build()
    for batch in (fixture.sample(), fixture.sample((1,))):
        require_finite(fixture.run(stack, batch), "on ordinary input")
    if (norm := fixture.find_part(stack)).kind == "norm":
        for sizes in ({"N": 3}, {"N": 3, "H": 2, "T": 7}):
            x = torch.randn(*sizes.values(), fixture.input_dim)
            require_shape("the output", norm(x), **sizes, dim=fixture.input_dim)


@checks(
    "tokenwise",
    "a statistic, such as a mean, a router's capacity or BatchNorm's, is taken over several "
    "tokens. Reduce over the last dimension only. To mix tokens, write a `Mixer`.",
)
@torch.no_grad()
def tokenwise(fixture: SublayerFixture) -> None:
    stack, batch = fixture.build(), fixture.sample()
    tokens, one = batch["input"][batch["input.mask"]], fixture.sample((1,))
    alone = [fixture.run_unpadded(stack, one | {"input": each.view(1, 1, -1)}) for each in tokens]
    expected = {name: torch.cat([each[name] for each in alone]) for name in alone[0]}
    require_same(expected, fixture.run_unpadded(stack, batch), "when other tokens were beside it")


@checks(
    "directions",
    "`bidirectional` is set, but `site.causal` is ignored. Read both ways when it is False, or "
    "remove `bidirectional`, and an encoder will run a second copy backward.",
)
@torch.no_grad()
def directions(fixture: SublayerFixture) -> None:
    stack, batch = fixture.build(), fixture.sample((7, 7, 7))
    changed = batch["input"].clone()
    changed[:, 3] = torch.randn_like(changed[:, 3])
    before, after = (
        fixture.call(stack, each).states for each in (batch, batch | {"input": changed})
    )
    moved = (after - before).abs().amax((0, 2)) > 1e-6
    reads_earlier, reads_later = bool(moved[4:].any()), bool(moved[:3].any())
    unread = "later" if reads_earlier else "earlier"
    require(reads_earlier == reads_later, f"no output depends on {unread} tokens")


@checks(
    "state",
    "padding is added to the state or decays it, or a tensor in `state.per_hypothesis` does not "
    "have a row for each hypothesis. Where `mask` is False, make the input 0 and the decay 1, or "
    "keep the old state with `torch.where`.",
)
@torch.no_grad()
def state(fixture: SublayerFixture) -> None:
    decoder, kept = fixture.build(), State()

    def feed(*counts: int) -> dict[str, Tensor]:
        piece = fixture.sample(counts)
        mask = piece["input.mask"]
        decoder(fill_padding_with_noise(piece["input"], mask), mask, kept)
        tensors = {f"the state `{path}`": each for path, each in kept.child(0).flatten().items()}
        for name, each in tensors.items():
            require(isinstance(each, Tensor), f"{name} is a {type(each).__name__}, not a tensor")
            require(
                each.shape[:1] == (len(counts),),
                f"{name} has shape {list(each.shape)}, and should begin with N = {len(counts)}",
            )
        # A running maximum or logarithm may rightly be -inf.
        return {name: each[1].float().nan_to_num() for name, each in tensors.items()}

    before = feed(*LENGTHS)
    for counts in [(1, 0, 1), (4, 0, 2), (0, 0, 0)]:
        after = feed(*counts)
        fixed = {name: each for name, each in before.items() if each.shape == after[name].shape}
        require_same(fixed, after, "in a call where its row was all padding")


@checks(
    "long",
    "the state is lost or not decayed between chunks, the last chunk is not padded to full size, "
    "or a product of many decays overflows or is divided by. Subtract logarithms and mask them "
    "before `exp`.",
)
def long(fixture: SublayerFixture) -> None:
    stack, batch = fixture.build(), fixture.sample((LONG, LONG // 2 - 1))
    when = f"on {LONG} tokens"
    results, inputs = general.backward(fixture, stack, batch)
    require_finite(results | general.gradients_of(fixture.find_part(stack), inputs), when)
    with torch.no_grad():
        whole, mask = fixture.call(stack.eval(), batch).states, batch["input.mask"]
        if fixture.causal:
            pieces = _in_pieces(fixture, stack, batch, [1, 70, 1, 1, 27, 131, 1, LONG - 232])
            when = f"from one full pass {when} when decoded in pieces"
            require_same({"the output": whole[mask]}, {"the output": pieces[mask]}, when, 1e-3)
        length = int(mask[1].sum())
        alone = fixture.call(stack, {name: each[1:, :length] for name, each in batch.items()})
        when = f"when {length} tokens were padded to {LONG}"
        require_same({"the output": alone.states}, {"the output": whole[1:, :length]}, when, 1e-3)


def _in_pieces(
    fixture: SublayerFixture, decoder: torch.nn.Module, batch: Batch, sizes: list[int]
) -> Tensor:
    kept = fixture.start(decoder, batch)
    pieces = zip(batch["input"].split(sizes, 1), batch["input.mask"].split(sizes, 1), strict=True)
    return torch.cat([decoder(x, mask, kept).states for x, mask in pieces], dim=1)


def in_training(*repeated: Check) -> Check:
    """Return a check that repeats these checks in training mode, without dropout."""

    @checks(
        "training",
        "under `self.training` it takes statistics over tokens, as BatchNorm or a router's "
        "capacity does, or takes another path, which reads padding or later tokens. The rules "
        "for padding and other tokens hold in training too.",
    )
    def training(fixture: SublayerFixture) -> None:
        fixture = replace(fixture, training=True)
        if fixture.is_deterministic():
            for each in repeated:
                each.run(fixture)

    return training


token_padding = replace(
    stacks.padding,
    cause="a statistic is taken over tokens, padding included. Reduce over the last dimension "
    "only: values at padding are not zero.",
)
future = replace(
    stacks.future,
    cause="a window or a sum includes later tokens, or a chunk's scores are not masked with "
    "`tril`. A mixer is causal unless `site.causal` is False. See `plait.nn.causal_windows`.",
)
stepping = replace(
    stacks.stepping,
    cause="a call does not start from `state.per_hypothesis` or does not store its last state "
    "there, the parallel and the stepwise form differ, or padding advances the state. A row must "
    "continue from its last non-padding token.",
)
reordering = replace(
    stacks.reordering,
    cause="the state is kept on the module or as an attribute of `state`, where beam search "
    "cannot reorder it. Keep each tensor in `state.per_hypothesis`, with N as its first dimension.",
)
