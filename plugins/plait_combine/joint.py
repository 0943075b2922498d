"""Several scorers that advance together."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from plait.interfaces import Batch, Scorer, State


class Joint(Scorer):
    def __init__(self, scorers: Sequence[Scorer], weights: Sequence[float]) -> None:
        self.scorers, self.weights = scorers, weights
        self.vocabulary = scorers[0].vocabulary

    @abstractmethod
    def join(self, log_probs: Tensor) -> Tensor:
        """One score from each scorer's, which lie along the last dimension."""

    def start(self, batch: Batch) -> State:
        state = State()
        for number, scorer in enumerate(self.scorers):
            state.attach(number, scorer.start(batch))
        return state

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        each = [scorer.step(tokens, mask, state.child(n)) for n, scorer in enumerate(self.scorers)]
        return self.join(torch.stack(each, dim=-1))


class Mixture(Joint):
    """p = Σᵢ weightᵢ · pᵢ"""

    def join(self, log_probs: Tensor) -> Tensor:
        return (log_probs + log_probs.new_tensor(self.weights).log()).logsumexp(-1)

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        by_scorer = [scorer.score(lines, apart=apart) for scorer in self.scorers]
        return [self.join(torch.stack(line, dim=-1)) for line in zip(*by_scorer, strict=True)]


class Product(Joint):
    """score = Σᵢ weightᵢ · log pᵢ, which is not normalised."""

    def join(self, log_probs: Tensor) -> Tensor:
        return (log_probs * log_probs.new_tensor(self.weights)).sum(-1)
