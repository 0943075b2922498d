"""A decoder as a language model."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from plait import Model
from plait.data import in_batches
from plait.interfaces import Batch, Scorer, State
from plait_lm.reading import Reading
from plait_lm.sliding import Sliding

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
