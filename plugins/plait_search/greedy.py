"""Greedy search."""

from torch import Tensor

from plait_search.stepwise import Stepwise


class Greedy(Stepwise, name="greedy"):
    """Takes the likeliest token at each step. The score is the log-probability."""

    def choose(self, log_probs: Tensor, past: Tensor, marks: Tensor) -> Tensor:
        return log_probs.argmax(1)
