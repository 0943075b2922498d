"""Texts with hidden tokens, and a model's guesses at them.
Running text in stretches that fill a stack.
The likeliest words for a mask.
"""

import random
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plait import Model, PlaitError, notice
from plait.interfaces import Assessment, Example, Memory, Outputs, Row, RunContext, option
from plait_classify.classes import accuracy
from plait_classify.encoding import Framed, Reader, ReadingTask
from plait_classify.targets import Array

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


USUAL_LENGTH = 512
"""For a stack with no limit, unless the task sets one."""

# After a full stop that ends no initial or short title such as Dr., and before no lower case.
SENTENCE_END = re.compile(
    r"""(?:(?<=[.!?])|(?<=[.!?]["”')]))(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?![a-z\s])"""
    r"|(?<= [.!?]) +|(?<=[。！？])(?![”’」』）])|\n"
)


def passages(reader: Reader, rows: Sequence[Row]) -> Iterator[Example]:
    """As many whole sentences of one document as fit, with room to frame them as a pair.

    Each example also has the places where its `sentences` start, and an id for its `document`.
    A record that names no document is one by itself.
    """
    room = min(
        reader.text_room(pair=True), USUAL_LENGTH if reader.has_default_limit else reader.room
    )
    for document, own in groupby(rows, lambda row: row.get("document", row["text"])):
        texts = (text.strip() for row in own for text in SENTENCE_END.split(row["text"]))
        for sentences in _packed(reader.tokenizer.encode([*filter(None, texts)]), room):
            if reader.tokenizer.backward:
                sentences.reverse()
            framed = reader.frame([*chain(*sentences)])
            starts = accumulate(map(len, sentences[:-1]), initial=framed.owners.index(0))
            marks = {"sentences": [*starts], "document": [zlib.crc32(document.encode()) >> 1]}
            yield reader.example(framed) | marks


def _packed(sentences: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    held, size = list[list[int]](), 0
    for piece in (ids[at : at + room] for ids in sentences for at in range(0, len(ids), room)):
        if size + len(piece) > room:
            yield held
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    if held:
        yield held


class Fill(ReadingTask, name="fill"):
    """The likeliest tokens for each [MASK] or <mask> in a text.

    It is the task of pre-training an encoder, which reads passages of whole sentences, and is
    scored by hiding tokens at random. A decoder guesses from the left context alone.
    """

    fields = inputs = ("text",)
    reads_documents = True
    defaults = {"tokenizer": "bpe", "objectives": ["mlm"]}

    class Options(ReadingTask.Options):
        candidates: int = option(5, "Tokens to list for each mask.", ge=1)
        share: float = option(0.15, "The share of tokens that scoring hides.", gt=0, le=1)
        seed: int = option(0, "Fixes which tokens those are.", ge=0)

    options: Options

    @property
    def metrics(self) -> dict[str, bool]:
        return {"accuracy": True}

    def heads(self, model: Model) -> dict[str, nn.Module]:
        stack, side = model.sole_stack(), model.input_side
        # An encoder's heads depend on how it learns to guess, so its objective adds them.
        return {"tokens": model.token_head(stack.output_dim, side)} if stack.causal else {}

    def examples(
        self, run: RunContext, rows: Sequence[Row], *, training: bool
    ) -> list[Example | str]:
        empty = sum(not row["text"].strip() for row in rows) if training else 0
        return [*passages(self.reader(run), rows), *["an empty text"] * empty]

    def predict(self, run: RunContext, inputs: Sequence[str]) -> list[dict[str, Any]]:
        guesser = Guesser(self.reader(run))
        texts = {n: guesser.marked(text) for n, text in enumerate(inputs) if MARKER.search(text)}
        if unmarked := sum(bool(text.strip()) for text in inputs) - len(texts):
            notice(f"{unmarked:,} input(s) hold no [MASK] or <mask>, and are given back unchanged.")
        masks = self._candidates(guesser, texts)
        return [
            {
                "input": text,
                "output": _filled(text, [each[0]["token"] for each in masks.get(n, [])]),
                "masks": masks.get(n, []),
                "truncated": n in texts and texts[n].framed.truncated,
            }
            for n, text in enumerate(inputs)
        ]

    def _candidates(
        self, guesser: Guesser, texts: dict[int, Gapped]
    ) -> dict[int, list[list[dict[str, Any]]]]:
        """An encoder fills all gaps at once. A causal stack goes on from each guess to the next."""
        tokenizer, vocabulary = guesser.reader.tokenizer, guesser.vocabulary
        count = min(self.options.candidates, vocabulary.size - len(vocabulary.control))
        found: dict[int, list[list[dict[str, Any]]]] = {n: [] for n in texts}
        at_once = 1 if guesser.causal else guesser.room
        while left := {
            n: Gapped(each.framed, places)
            for n, each in texts.items()
            if (places := each.places[len(found[n]) :][:at_once])
        }:
            for n, guesses in guesser.guess(left):
                shares, ids = (each.tolist() for each in guesses.topk(count))
                for place, own_shares, own in zip(left[n].places, shares, ids, strict=True):
                    left[n].framed.ids[place] = own[0]
                    ranked = zip(tokenizer.decode([[i] for i in own]), own, own_shares, strict=True)
                    found[n].append(
                        [{"token": t.strip(), "id": i, "probability": p} for t, i, p in ranked]
                    )
        return found

    def assess(self, run: RunContext, rows: Sequence[Row]) -> Assessment:
        guesser = Guesser(reader := self.reader(run))
        texts, hidden = {}, {}
        for n, ids in enumerate(reader.tokenizer.encode([row["text"] for row in rows])):
            gaps = self._choose(rows[n]["text"], ids[: guesser.room], guesser.vocabulary.control)
            texts[n], hidden[n] = guesser.hide(ids, gaps), [ids[gap] for gap in gaps]
        truncated = reader.count_truncated([each.framed.truncated for each in texts.values()])
        guessed = {n: shares.argmax(1).tolist() for n, shares in guesser.guess(texts)}
        counts = np.array(
            [[np.equal(guessed[n], right).sum(), len(right)] for n, right in hidden.items()], float
        )
        records = [
            {
                "input": row["text"],
                "reference": " ".join(reader.tokenizer.pieces(hidden[n])),
                "output": " ".join(reader.tokenizer.pieces(guessed[n])),
            }
            for n, row in enumerate(rows)
        ]
        details = {"masks": int(counts[:, 1].sum())} | (
            {"truncated": truncated} if truncated else {}
        )
        return Assessment(records, {"accuracy": counts}, details=details)

    def _choose(self, text: str, ids: list[int], control: frozenset[int]) -> list[int]:
        """Seeded by the text, so that its masks do not depend on what else is scored."""
        draw = random.Random(f"{self.options.seed} {text}").random
        order = sorted((n for n, id_ in enumerate(ids) if id_ not in control), key=lambda _: draw())
        return sorted(order[: max(1, round(self.options.share * len(order)))])

    def score(self, metric: str, totals: Array) -> float:
        return accuracy(totals)


def _filled(text: str, tokens: list[str]) -> str:
    remaining = iter(tokens)
    return MARKER.sub(lambda _: " ".join(next(remaining).split()), text)
