"""The figures of the updates since the last report."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from plait.model.model import Model
from plait.model.tally import Tally
from plait.training.divergence import not_finite


@dataclass
class Reading:
    """`losses` and `totals` are one process's, and add up over processes."""

    steps: list[int]
    losses: list[float]
    norms: list[float]
    totals: dict[str, float]
    tokens_per_second: float

    def refuse_divergence(self, *, scaled: bool) -> None:
        """With a `scaled` loss an overflowing gradient is routine: that update is skipped."""
        for step, loss, norm in zip(self.steps, self.losses, self.norms, strict=True):
            if not (math.isfinite(loss) and (scaled or math.isfinite(norm))):
                raise not_finite(step)

    @property
    def mean_norm(self) -> float:
        finite = [each for each in self.norms if math.isfinite(each)]
        return sum(finite) / max(len(finite), 1)


class Meter:
    """Its figures stay on the device until they are read, so that no update waits for a GPU."""

    def __init__(self, model: Model) -> None:
        self.tally = Tally(model)
        self.updates: dict[int, Tensor] = {}
        self.tokens, self.seconds = 0, 0.0

    def add(self, step: int, loss: Tensor, norm: Tensor, tokens: int, seconds: float) -> None:
        self.updates[step] = torch.stack([loss, norm.to(loss)])
        self.tokens += tokens
        self.seconds += seconds

    def read(self) -> Reading:
        began = time.monotonic()
        losses, norms = torch.stack(list(self.updates.values()), dim=1).tolist()
        seconds = self.seconds + time.monotonic() - began  # in which a GPU caught up
        pace = self.tokens / max(seconds, 1e-9)
        return Reading(list(self.updates), losses, norms, self.tally.totals(), pace)
