"""Decodes by replaying a recorded step, which spares a GPU hundreds of launches a token."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from plait.interfaces import Batch, State
from plait.messages import notice
from plait.model.pinned import Pinned
from plait.model.scorer import ModelScorer

if TYPE_CHECKING:
    from plait.model.model import Model

Replay = Callable[[], Tensor]

_ROOM = 48
"""Steps that one recording serves. The next also leaves out the rows that have ended."""


def cuda_graph(work: Replay) -> Replay:
    graph = torch.cuda.CUDAGraph()
    # A capture that fails would leave its own stream in use.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class Recorder:
    """`trusted` is None until a replayed step has been compared with a plain one."""

    def __init__(self, record: Callable[[Replay], Replay]) -> None:
        self.record = record
        self.trusted: bool | None = None

    def give_up(self, reason: str) -> None:
        notice(f"Decoding goes on without `cuda_graphs`: {reason}")
        self.trusted = False


class ReplayingScorer(ModelScorer):
    def __init__(self, model: "Model", recorder: Recorder) -> None:
        super().__init__(model)
        self.recorder = recorder

    def start(self, batch: Batch) -> State:
        return _Steered(super().start(batch))

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        if not isinstance(state, _Steered):  # a pass that will not go on
            return super().step(tokens, mask, state)
        single = tokens.size(1) == 1 and state.length > 0
        if state.pinned and (not single or state.pinned.taken == state.pinned.room):
            state.unpin()
        log_probs = None
        if state.pinned:
            log_probs = state.replay(tokens, mask)
        elif single and self.recorder.trusted is not False:
            log_probs = self._record(tokens, mask, state)
        state.length += tokens.size(1)
        return super().step(tokens, mask, state.plain) if log_probs is None else log_probs

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """A search that reads logits does so at every step, and none of those is recorded."""
        return super().logits(tokens, mask, state.plain if isinstance(state, _Steered) else state)

    def _record(self, tokens: Tensor, mask: Tensor, state: "_Steered") -> Tensor | None:
        assert self.model.decoder is not None
        limit, memory = self.model.decoder.limit, state.plain.memory
        room = _ROOM if limit is None else min(_ROOM, limit - state.length)
        if room < 1:
            return None
        sources = len(tokens) if memory is None else len(memory.mask)
        pinned = Pinned(state.plain, len(tokens), sources, room)
        try:
            if self.recorder.trusted is None and tokens.is_cuda:
                with _forbidding_waits():  # which would break a capture beyond repair
                    Pinned(state.plain, len(tokens), sources, room).advance(super().step)
            state.recording = self.recorder.record(partial(pinned.advance, super().step))
        except RuntimeError as error:
            self.recorder.give_up(f"a step cannot be recorded ({str(error).splitlines()[0]}).")
            return None
        state.pinned = pinned
        replayed = state.replay(tokens, mask)
        if self.recorder.trusted is None:
            plain = super().step(tokens, mask, state.plain)
            slack = 0.25 if torch.is_autocast_enabled(tokens.device.type) else 1e-3
            self.recorder.trusted = torch.allclose(replayed, plain, rtol=0, atol=slack)
            if not self.recorder.trusted:
                self.recorder.give_up("a part gives other results on a state of fixed size.")
                state.pinned = None
                return plain
        return replayed


class _Steered(State):
    """What the search holds. It passes each reordering to the plain state or to the pinned one."""

    recording: Replay

    def __init__(self, plain: State) -> None:
        super().__init__()
        self.plain = plain
        self.pinned: Pinned | None = None
        self.length = 0

    def replay(self, tokens: Tensor, mask: Tensor) -> Tensor:
        assert self.pinned
        rows = self.pinned.rows
        self.pinned.tokens[rows], self.pinned.mask[rows] = tokens, mask
        self.pinned.taken += 1
        return self.recording()[rows]

    def unpin(self) -> None:
        assert self.pinned
        self.plain, self.pinned = self.pinned.release(), None

    def _reorder_own(self, hypotheses: Tensor, sources: Tensor | None) -> None:
        super()._reorder_own(hypotheses, sources)
        if self.pinned:
            rows = self.pinned.rows
            if self.plain.memory is None:  # any rows will do
                places = rows[: len(hypotheses)]
            else:
                places = rows if sources is None else rows.view(-1, self.pinned.width)[sources]
            if places.numel() == len(hypotheses):
                self.pinned.reorder(hypotheses, places.flatten())
                return
            self.unpin()
        self.plain.reorder(hypotheses, sources)
