"""The search interface, and the scorers that a search decodes from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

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

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Like `step`, but before the softmax. By default, the log-probabilities themselves."""
        return self.step(tokens, mask, state)

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        """For a language model: the log-probability of each line's tokens and then of its end.

        The lines hold no control token but `unk`. Unless `apart`, they follow one another, so a
        model of running text may use the earlier ones. The results are float64, on the CPU.
        """
        raise PlaitError("this model is no language model, so it cannot score text by itself.")


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    """Without the prompt or the end token. A stop token that is text, such as ".", is kept."""
    log_probability: float
    """Of the tokens and the end token."""
    score: float
    """What the search ranked by."""

    def finish_reason(self, max_length: int, vocabulary: Vocabulary) -> Literal["stop", "length"]:
        """Whether the model ended the text itself, or was cut off after `max_length` tokens."""
        stopped = bool(self.tokens) and self.tokens[-1] in vocabulary.ends
        return "stop" if stopped or len(self.tokens) < max_length else "length"


class Search(Part, kind="search"):
    @staticmethod
    def seed_rows(state: State, keys: Sequence[str | int], device: torch.device) -> State:
        """Store each row's own random seed in `state.per_source["seeds"]`, and return the state.

        A key is a number, or a text to be hashed. It stands for the part of an input that the
        prompt does not show, such as a translator's source, so that different inputs get
        independent samples.
        """
        seeds = [
            int.from_bytes(hashlib.sha256(ascii(key).encode()).digest()[:7])
            if isinstance(key, str)
            else key
            for key in keys
        ]
        state.per_source["seeds"] = torch.tensor(seeds, device=device)
        return state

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


class Predictor(Part, nn.Module, Scorer, kind="predictor"):
    """A scorer that stands in a model in place of embeddings and stacks.

    What it learns must be in buffers or parameters. A buffer that is built empty takes the size
    of the stored one when a run is loaded.
    """

    def __init__(self, options: Part.Options, vocabulary: Vocabulary) -> None:
        super().__init__(options)
        self.vocabulary = vocabulary
