"""Writing on past the window that a decoder reads."""

import torch
from torch import Tensor

from plait.interfaces import Batch, Scorer, State

GAP = -1


class Sliding(Scorer):
    """Once a text has more than `length` tokens, each step reads the last `length` afresh.

    Later positions were never trained, or do not exist.
    """

    def __init__(self, inner: Scorer, length: int) -> None:
        self.inner, self.length, self.vocabulary = inner, length, inner.vocabulary

    def start(self, batch: Batch) -> State:
        return self.inner.start(batch)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.inner.step(*self._window(tokens, mask, state))

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.inner.logits(*self._window(tokens, mask, state))

    def _window(self, tokens: Tensor, mask: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """The tokens, mask and state to give the decoder."""
        own = state.child("sliding").per_hypothesis
        text = torch.cat([own.get("text", tokens[:, :0]), tokens.masked_fill(~mask, GAP)], dim=1)
        text = _sorted_by(text, text != GAP)
        own["text"] = window = text[:, -self.length :]
        if "slid" not in own and (text[:, : -self.length] == GAP).all():
            return tokens, mask, state
        own["slid"] = mask[:, 0]  # the decoder's state falls behind, for the shorter rows too
        window = _sorted_by(window, window == GAP)
        return window.clamp(min=0), window != GAP, State(continues=False)


def _sorted_by(text: Tensor, last: Tensor) -> Tensor:
    """Each row, with the tokens where `last` is True moved to its end."""
    return text.gather(1, last.int().argsort(dim=1, stable=True))
