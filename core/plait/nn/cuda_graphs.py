"""Decoding with CUDA graphs, which saves a GPU hundreds of kernel launches per token.

One decoding step is captured and then replayed. A graph needs tensors whose shapes and addresses
never change, so the decoder's state is first copied into a static cache.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

from plait.interfaces.batch import Batch
from plait.interfaces.search import Scorer
from plait.interfaces.state import RingBuffer, SequenceBuffer, State
from plait.messages import notice

Graph = Callable[[], Tensor]
Step = Callable[[Tensor, Tensor, State], Tensor]

STEPS_PER_GRAPH = 48
"""The capacity of a static cache. The next capture also drops the rows that have finished."""

_ENABLED: ContextVar[Mapping[nn.Module, "CudaGraphs"] | None] = ContextVar("graphs", default=None)


def capture_cuda_graph(work: Graph) -> Graph:
    """Capture `work`, and return a function that replays it."""
    graph = torch.cuda.CUDAGraph()
    # The outer block restores the stream, which a failed capture would not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class CudaGraphs:
    """The switch that makes one model decode with CUDA graphs.

    Attributes:
        verified: None until a replayed step has been compared with an eager one. False if they
            differed or the capture failed, after which decoding stays eager.
    """

    def __init__(self, capture: Callable[[Graph], Graph] = capture_cuda_graph) -> None:
        self.capture = capture
        self.verified: bool | None = None

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        """Make `model.scorer()` use CUDA graphs, in the calling thread only."""
        outer = _ENABLED.get() or {}
        _ENABLED.set({**outer, model: self})
        try:
            yield
        finally:
            _ENABLED.set(outer)

    def disable(self, reason: str) -> None:
        notice(f"Decoding continues without `cuda_graphs`: {reason}")
        self.verified = False


def with_cuda_graphs(scorer: Scorer, model: nn.Module, max_length: int | None) -> Scorer:
    """Wrap the model's scorer if called inside `CudaGraphs.applied(model)`, or return it as is."""
    graphs = (_ENABLED.get() or {}).get(model)
    return scorer if graphs is None else _GraphScorer(scorer, graphs, max_length)


class _GraphScorer(Scorer):
    def __init__(self, eager: Scorer, graphs: CudaGraphs, max_length: int | None) -> None:
        self.eager, self.graphs, self.max_length = eager, graphs, max_length
        self.vocabulary = eager.vocabulary

    def start(self, batch: Batch) -> State:
        return _GraphState(self.eager.start(batch))

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        if not isinstance(state, _GraphState):  # a single pass, with no steps to follow
            return self.eager.step(tokens, mask, state)
        single = tokens.size(1) == 1 and state.length > 0
        if state.cache and (not single or state.cache.used == state.cache.capacity):
            state.release_cache()
        log_probs = None
        if state.cache:
            log_probs = state.replay(tokens, mask)
        elif single and self.graphs.verified is not False:
            log_probs = self._capture(tokens, mask, state)
        state.length += tokens.size(1)
        return self.eager.step(tokens, mask, state.dynamic) if log_probs is None else log_probs

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Run eagerly. A search that reads logits does so at every step, so none is captured."""
        dynamic = state.dynamic if isinstance(state, _GraphState) else state
        return self.eager.logits(tokens, mask, dynamic)

    def _capture(self, tokens: Tensor, mask: Tensor, state: "_GraphState") -> Tensor | None:
        """Capture a step and take it. Return None if the caller must take it eagerly instead."""
        capacity, memory = STEPS_PER_GRAPH, state.dynamic.memory
        if self.max_length is not None:
            capacity = min(capacity, self.max_length - state.length)
        if capacity < 1:
            return None
        sources = len(tokens) if memory is None else len(memory.mask)
        new_cache = partial(StaticCache, state.dynamic, len(tokens), sources, capacity)
        cache = new_cache()
        try:
            if self.graphs.verified is None and tokens.is_cuda:
                with _forbid_synchronization():  # one during a capture cannot be recovered from
                    new_cache().advance(self.eager.step)
            state.graph = self.graphs.capture(partial(cache.advance, self.eager.step))
        except RuntimeError as error:
            self.graphs.disable(f"a step cannot be captured ({str(error).splitlines()[0]}).")
            return None
        state.cache = cache
        replayed = state.replay(tokens, mask)
        if self.graphs.verified is None:
            expected = self.eager.step(tokens, mask, state.dynamic)
            tolerance = 0.25 if torch.is_autocast_enabled(tokens.device.type) else 1e-3
            self.graphs.verified = torch.allclose(replayed, expected, rtol=0, atol=tolerance)
            if not self.graphs.verified:
                self.graphs.disable("a part gives different results with a static cache.")
                state.cache = None
                return expected
        return replayed


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class _GraphState(State):
    """The state that a search holds. It reorders the static cache, or else the dynamic state."""

    graph: Graph

    def __init__(self, dynamic: State) -> None:
        super().__init__()
        self.dynamic = dynamic
        self.cache: StaticCache | None = None
        self.length = 0

    def replay(self, tokens: Tensor, mask: Tensor) -> Tensor:
        assert self.cache
        rows = self.cache.rows
        self.cache.tokens[rows], self.cache.mask[rows] = tokens, mask
        self.cache.used += 1
        return self.graph()[rows]

    def release_cache(self) -> None:
        assert self.cache
        self.dynamic, self.cache = self.cache.to_dynamic(), None

    def reorder_own(self, hypotheses: Tensor, sources: Tensor | None) -> None:
        super().reorder_own(hypotheses, sources)
        if self.cache:
            rows = self.cache.rows
            if self.dynamic.memory is None:  # with no source, any rows will do
                targets = rows[: len(hypotheses)]
            else:
                targets = rows if sources is None else rows.view(-1, self.cache.beam_size)[sources]
            if targets.numel() == len(hypotheses):
                self.cache.reorder(hypotheses, targets.flatten())
                return
            self.release_cache()
        self.dynamic.reorder(hypotheses, sources)


class StaticCache:
    """A copy of `state` in tensors of fixed shape and address, for `capacity` more tokens.

    Sequences such as the KV cache are returned at full capacity, with zeros that masks treat as
    padding. A finished source keeps its rows, which are still computed but never read.

    Attributes:
        rows: the row of each live hypothesis.
        tokens, mask: the input of the next step.
    """

    def __init__(self, state: State, hypotheses: int, sources: int, capacity: int) -> None:
        self.state = _static_copy(state, capacity)
        self.capacity, self.used = capacity, 0
        self.beam_size = hypotheses // sources
        states = list(self.state.walk())
        self._tensors = [(each, dict(each.per_hypothesis)) for each in states]
        self._buffers = [buffer for each in states for buffer in each.buffers.values()]
        device = next(tensor for _, own in self._tensors for tensor in own.values()).device
        self.rows = torch.arange(hypotheses, device=device)
        self.tokens = torch.zeros(hypotheses, 1, dtype=torch.long, device=device)
        self.mask = torch.ones(hypotheses, 1, dtype=torch.bool, device=device)

    def advance(self, step: Step) -> Tensor:
        """Take one step on `tokens` and write the new state in place, so a replay continues it."""
        try:
            log_probs = step(self.tokens, self.mask, self.state)
            if any(_shapes(s.per_hypothesis) != _shapes(own) for s, own in self._tensors):
                raise RuntimeError("a part's state changes its shape from step to step")
            pairs = [(t, s.per_hypothesis[n]) for s, own in self._tensors for n, t in own.items()]
            # A new tensor may be a view of another static one, so clone all before writing any.
            for static, new in [(static, new.clone()) for static, new in pairs]:
                static.copy_(new)
            return log_probs
        finally:
            for state, own in self._tensors:
                state.per_hypothesis = dict(own)

    def reorder(self, hypotheses: Tensor, rows: Tensor) -> None:
        """Move the live hypotheses whose indices are `hypotheses` to `rows`."""
        parents, self.rows = self.rows[hypotheses], rows
        order = torch.arange(len(self.tokens), device=parents.device)
        order[self.rows] = parents
        tensors = [tensor for _, own in self._tensors for tensor in own.values()]
        for tensor in [*tensors, *(each.storage for each in self._buffers)]:
            tensor.copy_(tensor.index_select(0, order))

    def to_dynamic(self) -> State:
        """Return an ordinary state that holds only the live hypotheses."""
        for state in self.state.walk():
            for name, buffer in state.buffers.items():
                assert isinstance(buffer, _StaticBuffer | _StaticRing)
                state.buffers[name] = buffer.to_dynamic(self.used)
        self.state.reorder(self.rows, self.rows[:: self.beam_size] // self.beam_size)
        return self.state


class _StaticBuffer(SequenceBuffer):
    def __init__(self, buffer: SequenceBuffer, capacity: int) -> None:
        super().__init__(buffer.filled(), buffer.dim)
        self.reallocate(self.storage, self.length + capacity)
        self.storage.narrow(self.dim, self.length, capacity).zero_()
        self.next = torch.full((1,), self.length, device=self.storage.device)

    def append(self, new: Tensor) -> Tensor:
        self.storage.index_copy_(self.dim, self.next, new)
        self.next += 1
        return self.storage

    def to_dynamic(self, steps: int) -> SequenceBuffer:
        return SequenceBuffer(self.storage.narrow(self.dim, 0, self.length + steps), self.dim)


class _StaticRing(RingBuffer):
    """A sliding window that already has every slot that `capacity` more tokens can need."""

    def __init__(self, ring: RingBuffer, capacity: int) -> None:
        super().__init__(ring.filled(), ring.dim, ring.window)
        self.reallocate(self.storage, self.length + capacity)
        self.length = self.storage.size(self.dim)

    def grow(self, added: int) -> None:
        pass

    def to_dynamic(self, steps: int) -> SequenceBuffer:
        return RingBuffer(self.storage, self.dim, self.window)


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: each.shape for name, each in tensors.items()}


def _static_copy(state: State, capacity: int) -> State:
    copy = State(state.memory)
    copy.per_source = dict(state.per_source)
    copy.per_hypothesis = {name: each.clone() for name, each in state.per_hypothesis.items()}
    for name, each in state.buffers.items():
        if isinstance(each, RingBuffer):
            copy.buffers[name] = _StaticRing(each, capacity)
        else:
            copy.buffers[name] = _StaticBuffer(each, capacity)
    copy.children = {name: _static_copy(each, capacity) for name, each in state.children.items()}
    return copy
