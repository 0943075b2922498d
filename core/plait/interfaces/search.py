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
from plait.interfaces.state import State
from plait.interfaces.vocabulary import Vocabulary
from plait.registry.part import Part


class Scorer(ABC):
    """A model as a search sees it: next-token log-probabilities, and a state to reorder."""

    vocabulary: Vocabulary

    def start(self, batch: Batch) -> State:
        """Return an empty state, with the batch's `source` encoded if the model has an encoder."""
        return State()

    @abstractmethod
    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Consume tokens [N, T], and return each row's next-token log-probabilities [N, V]."""

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        """Do the same as `step`, but return logits. The default returns the log-probabilities."""
        return self.step(tokens, mask, state)

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        """Return a language model's log-probability of each line's tokens and its end token.

        The lines contain no special token except `unk`. Unless `apart` is set they are consecutive,
        so a model of running text may use earlier lines as context. The results are float64, on the
        CPU.
        """
        raise PlaitError("this model is not a language model, so it cannot score text by itself.")


@dataclass(frozen=True)
class Hypothesis:
    """One generated sequence and its scores."""

    tokens: list[int]
    """The new tokens, without the end token. A stop token that is text, such as ".", is kept."""
    log_probability: float
    """The log-probability of the tokens and the end token."""
    score: float
    """The score that the search ranked by."""

    def finish_reason(self, max_length: int, vocabulary: Vocabulary) -> Literal["stop", "length"]:
        """Return `stop` if the model ended the text, or `length` if it reached `max_length`."""
        stopped = bool(self.tokens) and self.tokens[-1] in vocabulary.ends
        return "stop" if stopped or len(self.tokens) < max_length else "length"


class Search(Part, kind="search"):
    """A decoding strategy, such as beam search or sampling."""

    @staticmethod
    def seed_rows(state: State, keys: Sequence[str | int], device: torch.device) -> State:
        """Store each row's own random seed in `state.per_source["seeds"]`, and return the state.

        A key is a number, or a text to be hashed. It identifies the part of an input that is not in
        the prompt, such as a translator's source, so that different inputs get independent samples.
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
        """Continue each row of prompt [B, P] from an empty state. mask [B, P] is False at padding.

        Return at least one hypothesis for each row, best first. No hypothesis may be longer than
        its row's entry in max_lengths [B], contain a special token, or depend on another row.
        """

    def stream(self, scorer: Scorer, state: State, prompt: Tensor, limit: int) -> Iterator[int]:
        """Yield the best hypothesis for one prompt [1, P], each token as soon as it is final."""
        mask, max_lengths = prompt.new_ones(prompt.shape).bool(), prompt.new_tensor([limit])
        yield from self.search(scorer, state, prompt, mask, max_lengths)[0][0].tokens

    def stream_batch(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> Iterator[list[tuple[int, int | None]]]:
        """Yield the best hypotheses of a batch in steps, each a list of (row, its next token).

        A row's last token is followed by None. Between steps, the caller may set an entry of
        `max_lengths` to 0, to say that it needs no more of that row.
        """
        found = self.search(scorer, state, prompt, mask, max_lengths)
        yield [(row, token) for row, own in enumerate(found) for token in [*own[0].tokens, None]]


class Predictor(Part, nn.Module, Scorer, kind="predictor"):
    """A language model that is not a neural network, such as a table of n-gram counts.

    It replaces the model's embeddings and stacks. It must keep what it learns in buffers or
    parameters. A buffer that is built empty is resized to the stored one when a run is loaded.
    """

    def __init__(self, options: Part.Options, vocabulary: Vocabulary) -> None:
        super().__init__(options)
        self.vocabulary = vocabulary
