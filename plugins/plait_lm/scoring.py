"""How lines become the sequences that a decoder reads.
Writing on past the window that a decoder reads.
A decoder as a language model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from plait import Model
from plait.data import in_batches
from plait.interfaces import Batch, Scorer, State, Vocabulary


@dataclass(frozen=True)
class Reading:
    vocabulary: Vocabulary
    running: bool
    """Whether a line goes on from the last."""
    length: int
    stride: int
    carries: bool
    """Whether the decoder's state goes on from piece to piece. If not, windows overlap."""

    @property
    def start(self) -> int:
        """What comes before a line. In running text, that is the end of another."""
        return self.vocabulary.eos if self.running else self.vocabulary.bos

    def passages(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[list[int]]:
        """Sequences whose first token is context, and whose others are all to be predicted."""
        ended = [[*line, self.vocabulary.eos] for line in lines]
        if self.running and not apart:
            ended = [[token for line in ended for token in line]]
        return [[self.start, *tokens] for tokens in ended]

    def windows(self, predictions: int) -> Iterator[tuple[int, int, int]]:
        """(start, first, end): a window reads from start, and answers for first up to end."""
        end = min(self.length, predictions)
        yield 0, 0, end
        while end < predictions:
            first, end = end, min(end + self.stride, predictions)
            yield end - self.length, first, end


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


LOGITS_AT_ONCE = 1 << 22

Piece = tuple[int, int, Tensor]
"""A passage's number, a place in it, and the log-probabilities from there on."""


class Reader(Scorer):
    def __init__(self, model: Model, reading: Reading, batch_tokens: int) -> None:
        self.model, self.reading, self.batch_tokens = model, reading, batch_tokens
        self.vocabulary = reading.vocabulary
        stepper = model.scorer()
        self.stepper = stepper if reading.carries else Sliding(stepper, reading.length)
        self.device = next(model.parameters()).device

    def start(self, batch: Batch) -> State:
        return self.stepper.start(batch)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.stepper.step(self._with_start(tokens), mask, state)

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        return self.stepper.logits(self._with_start(tokens), mask, state)

    def _with_start(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens == self.vocabulary.bos, self.reading.start)

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        if not lines:
            return []
        passages = self.reading.passages(lines, apart=apart)
        scores = [torch.empty(len(passage) - 1, dtype=torch.float64) for passage in passages]
        read = self._with_state if self.reading.carries else self._in_windows
        for number, place, piece in read(passages):
            scores[number][place : place + len(piece)] = piece
        return list(torch.cat(scores).split([len(line) + 1 for line in lines]))

    def _with_state(self, passages: list[list[int]]) -> Iterator[Piece]:
        examples = {number: {"target": passage} for number, passage in enumerate(passages)}
        for numbers, batch in in_batches(examples, self.batch_tokens, self.device):
            state = self.start(batch)
            for place in range(0, batch["target"].size(1) - 1, self.batch_tokens):
                piece = {k: x[:, place : place + self.batch_tokens + 1] for k, x in batch.items()}
                rows = self._score(piece, state, piece["target.mask"][:, 1:])
                yield from ((n, place, row) for n, row in zip(numbers, rows, strict=True))

    def _in_windows(self, passages: list[list[int]]) -> Iterator[Piece]:
        examples = {
            (number, first, first - start): {"target": passage[start : end + 1]}
            for number, passage in enumerate(passages)
            for start, first, end in self.reading.windows(len(passage) - 1)
        }
        for keys, batch in in_batches(examples, self.batch_tokens, self.device):
            real = batch["target.mask"][:, 1:]
            context = torch.tensor([[key[2]] for key in keys], device=self.device)
            wanted = real & (torch.arange(real.size(1), device=self.device) >= context)
            rows = self._score(batch, State(continues=False), wanted)
            yield from ((key[0], key[1], row) for key, row in zip(keys, rows, strict=True))

    def _score(self, batch: Batch, state: State, wanted: Tensor) -> Sequence[Tensor]:
        """For each row, the log-probabilities of the next tokens where `wanted` [N, T - 1]."""
        tokens, real = batch["target"], batch["target.mask"][:, 1:]
        states = self.model.decode({"target": tokens[:, :-1], "target.mask": real}, state).states
        rows = max(LOGITS_AT_ONCE // self.vocabulary.size, 1)
        labels = tokens[:, 1:][wanted].unsqueeze(1)
        scores = [
            self.model.heads["tokens"](some).float().log_softmax(-1).gather(1, chosen)
            for some, chosen in zip(states[wanted].split(rows), labels.split(rows), strict=True)
        ]
        by_row: Sequence[Tensor] = torch.cat(scores).flatten().cpu().split(wanted.sum(1).tolist())
        return by_row
