"""Finds the sequences that a scorer likes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from plait.errors import PlaitError
from plait.interfaces.batch import Batch
from plait.interfaces.part import Part
from plait.interfaces.state import State
from plait.interfaces.vocabulary import Vocabulary


class Scorer(ABC):
    """All that search sees of a model: next-token log-probabilities and a state to reorder."""

    vocabulary: Vocabulary

    def start(self, batch: Batch) -> State:
        """A state in which no token has been seen, over the batch's `source` if it reads one."""
        return State()

    @abstractmethod
    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Take in tokens [N, T]; give log-probabilities [N, V] after each row's last real one."""

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        """For a language model: the log-probability of each line's tokens and then of its end.

        The lines hold no control token but `unk`. Unless `apart`, they follow one another, so a
        model of running text may use the earlier ones. The results are float64, on the CPU.
        """
        raise PlaitError("this model is no language model, so it cannot score text by itself.")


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

    def stream(self, scorer: Scorer, state: State, prompt: Tensor, limit: int) -> Iterator[int]:
        """The best hypothesis for one prompt [1, P], each token as soon as it is certain."""
        mask, caps = prompt.new_ones(prompt.shape).bool(), prompt.new_tensor([limit])
        yield from self.search(scorer, state, prompt, mask, caps)[0][0].tokens
