"""Texts with hidden tokens, and a model's guesses at them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from plait import PlaitError
from plait.interfaces import Memory, Outputs
from plait_classify.reader import Framed, Reader

MARKER = re.compile(r"\[MASK\]|<mask>")


@dataclass
class Gapped:
    framed: Framed
    places: list[int]
    """Where in `framed` the hidden tokens are."""


class Guesser:
    """An encoder guesses as its objective taught it. A causal stack does from the left alone."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.causal = reader, reader.stack.causal
        self.vocabulary = reader.tokenizer.vocabulary
        self.room = reader.room - 1 if self.causal else reader.text_room()

    def marked(self, text: str) -> Gapped:
        """A text with a gap at each marker. Of a long one, the stretch around them is kept."""
        if self.reader.tokenizer.backward:
            raise PlaitError("this model reads backward, and fills no masks.")
        # The space before a gap belongs to the token that fills it.
        *before, last = MARKER.split(text)
        ids, gaps = list[int](), []
        for piece in self.reader.tokenizer.encode([*(each.rstrip() for each in before), last]):
            ids += [*piece, self.vocabulary.pad]
            gaps.append(len(ids) - 1)
        del ids[gaps.pop() :]
        if self.causal:
            del ids[gaps[-1] + 1 :]
        if (spare := self.room - (gaps[-1] + 1 - gaps[0])) < 0:
            raise PlaitError(
                f"the masks in {text!r:.60} are further apart than the {self.room:,} tokens that "
                "the model reads at once. Split the text."
            )
        start = max(0, min(gaps[0] - spare // 2, len(ids) - self.room))
        gapped = self.hide(ids[start:], [gap - start for gap in gaps])
        gapped.framed.truncated |= start > 0
        return gapped

    def hide(self, ids: list[int], gaps: list[int]) -> Gapped:
        """Frame a text's tokens, of which those numbered in `gaps` are to be guessed."""
        if self.causal:  # it cannot see ahead, so nothing need be masked
            kept = [self.vocabulary.bos, *ids[: self.room]]
            owners = [None, *[0] * (len(kept) - 1)]
            framed = Framed(kept, owners, len(ids) > self.room, [0] * len(kept))
            return Gapped(framed, [gap + 1 for gap in gaps])
        framed = self.reader.frame(ids[: self.room])  # `gaps` count from the start
        framed.truncated = len(ids) > self.room
        places = [framed.owners.index(0) + gap for gap in gaps]
        for place in places:
            framed.ids[place] = self.vocabulary.hidden
        return Gapped(framed, places)

    def guess(self, texts: Mapping[int, Gapped]) -> Iterator[tuple[int, Tensor]]:
        """Each text's number, with the probabilities [gaps, V]. Control tokens are given -1."""
        device = self.reader.run.device
        control = torch.tensor(sorted(self.vocabulary.control), device=device)
        for numbers, memory in self.reader.memories({n: own.framed for n, own in texts.items()}):
            rows = [row for row, n in enumerate(numbers) for _ in texts[n].places]
            places = [place - self.causal for n in numbers for place in texts[n].places]
            logits = self._logits(memory, *torch.tensor([rows, places], device=device).long())
            shares = logits.float().softmax(-1).index_fill(1, control, -1)
            yield from zip(
                numbers, shares.split([len(texts[n].places) for n in numbers]), strict=True
            )

    def _logits(self, memory: Memory, rows: Tensor, places: Tensor) -> Tensor:
        model = self.reader.run.model
        if self.causal:
            logits: Tensor = model.heads["tokens"](memory.states[rows, places])
            return logits
        for term in model.terms.values():
            if (
                guessed := term.guess(Outputs(memory, None, model.heads), rows, places)
            ) is not None:
                return guessed
        raise PlaitError("no objective of this model guesses tokens. Add mlm to `objectives`.")
