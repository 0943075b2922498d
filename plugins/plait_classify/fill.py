"""The likeliest words for a mask."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from plait import Model, Run, notice
from plait.interfaces import Assessment, Example, Row, option
from plait_classify import confusion
from plait_classify.gaps import MARKER, Gapped, Guesser
from plait_classify.passages import passages
from plait_classify.reading import ReadingTask
from plait_classify.targets import Array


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

    def examples(self, run: Run, rows: Sequence[Row], *, training: bool) -> list[Example | str]:
        empty = sum(not row["text"].strip() for row in rows) if training else 0
        return [*passages(self.reader(run), rows), *["an empty text"] * empty]

    def predict(self, run: Run, inputs: Sequence[str]) -> list[dict[str, Any]]:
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

    def assess(self, run: Run, rows: Sequence[Row]) -> Assessment:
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
        return confusion.accuracy(totals)


def _filled(text: str, tokens: list[str]) -> str:
    remaining = iter(tokens)
    return MARKER.sub(lambda _: " ".join(next(remaining).split()), text)
