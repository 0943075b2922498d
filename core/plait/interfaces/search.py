"""Finds the sequences that a scorer likes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from plait.interfaces.part import Part
from plait.interfaces.state import State
from plait.interfaces.vocabulary import Vocabulary


class Scorer(ABC):
    """All that search sees of a model: next-token log-probabilities and a state to reorder."""

    vocabulary: Vocabulary

    @abstractmethod
    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Take in tokens [N, T]; give log-probabilities [N, V] after each row's last real one."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    """Without the prompt or the end token."""
    log_probability: float
    """Of the tokens and the end token."""
    score: float
    """What the search ranked by."""


class Search(Part, kind="search"):
    @abstractmethod
    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        """Continue each row of prompt [B, P], real where mask [B, P] is True, from a fresh state.

        Returns each row's hypotheses, best first and at least one. None is longer than the row's
        entry in max_lengths [B], holds a control token, or depends on another row.
        """
