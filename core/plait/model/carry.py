"""A decoder's state from one batch to the next: truncated back-propagation through time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from plait.errors import PlaitError
from plait.interfaces import Batch, State
from plait.model.model import Model


class Carry:
    """The states of parallel lanes of text. Unless `active`, each batch starts afresh.

    Attributes:
        tensors: by path in the state, a row for each lane so far. Clear them to start again.
    """

    def __init__(self, active: bool) -> None:
        self.active = active
        self.tensors: dict[str, Tensor] = {}

    @contextmanager
    def through(self, model: Model, batch: Batch, first: int = 0) -> Iterator[State | None]:
        """The state for a batch whose rows are the lanes from `first` on. It is kept afterwards."""
        if not self.active:
            yield None
            return
        assert model.decoder is not None
        state, end = model.decoder.start(), first + len(batch["target"])
        for path, tensor in self.tensors.items():
            if len(tensor) >= end:
                state.put(path, tensor[first:end].to(batch["target"].device))
        yield state
        if any(each.buffers for each in state.walk()):
            raise PlaitError(
                f"the state of the decoder {model.decoder.name} grows, so it cannot be carried "
                "through a whole text. Set `self.endless = False` after `self.add_position()`."
            )
        for path, new in state.flatten().items():
            old = self.tensors.get(path, new.detach()[:0]).to(new)
            self.tensors[path] = torch.cat([old[:first], new.detach(), old[end:]])
