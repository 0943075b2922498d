"""The checks on decoding in pieces, as search does."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from plait.interfaces import Batch
from plait.testing.batches import litter
from plait.testing.checks import checks, require_same
from plait.testing.rigs import LENGTHS, StackRig


class _Decoding:
    """Hypotheses under way, with a record of the tokens that each has had and what it gave."""

    def __init__(self, rig: StackRig, decoder: nn.Module) -> None:
        self.rig, self.decoder = rig, decoder
        self.batch: Batch = rig.sample()
        self.state = rig.start(decoder, self.batch)
        self.inputs: list[list[Tensor]] = [[] for _ in LENGTHS]
        self.outputs: list[list[Tensor]] = [[] for _ in LENGTHS]

    def feed(self, *counts: int) -> None:
        """One call, with this many real tokens in each row."""
        piece = self.rig.sample(counts)
        x, mask = piece["input"], piece["input.mask"]
        states = self.decoder(litter(x, mask), mask, self.state).states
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
        mask = self.rig.sample([len(tokens) for tokens in self.inputs])["input.mask"]
        whole = self.rig.call(self.decoder, self.batch | {"input": x, "input.mask": mask})
        pieces = torch.stack([state for states in self.outputs for state in states])
        require_same({"the output": whole.states[mask]}, {"the output": pieces}, when)


@checks(
    "stepping",
    "the past is not kept in `state`, two layers share one `state.child`, positions are counted "
    "from a tensor's shape, or padding moves the state on: a row goes on from its last real token.",
)
def stepping(rig: StackRig) -> None:
    decoder = rig.build()
    for when, calls, training in [
        ("in steps of 1 token", [(1, 1, 1)] * 6, False),
        ("in steps of 3 tokens", [(3, 3, 3)] * 2, False),
        ("in steps with padded rows", [(3, 0, 1), (0, 1, 1), (1, 3, 0), (2, 2, 2)], False),
        ("in steps under autograd", [(2, 2, 2), (1, 1, 1), (2, 2, 2)], True),
    ]:
        with torch.set_grad_enabled(training):
            decoding = _Decoding(rig, decoder)
            for counts in calls:
                decoding.feed(*counts)
            decoding.require_full_pass(f"from one full pass when decoded {when}")


@checks(
    "reordering",
    "a hypothesis's tensor is outside `state.per_hypothesis` or does not have N as its first "
    "dimension, or a source's tensor is outside `state.per_source`. With beams there are more rows "
    "than sources: see `plait.nn.per_hypothesis`. An attention that remembers sets `stateful`.",
)
@torch.no_grad()
def reordering(rig: StackRig) -> None:
    decoding = _Decoding(rig, rig.build())
    decoding.feed(2, 2, 2)
    for when, rows, sources in [
        ("each source was given two hypotheses", [0, 0, 1, 1, 2, 2], None),
        ("hypotheses were swapped and copied", [1, 0, 3, 3, 5, 4], None),
        ("a finished source was dropped", [1, 0, 4, 5], [0, 2]),
    ]:
        decoding.reorder(rows, sources)
        decoding.feed(*[1] * len(rows))
        decoding.require_full_pass(f"from one full pass after {when}")
