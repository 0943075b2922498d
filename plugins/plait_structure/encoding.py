"""The one stack that reads a task's text.
One vector a word, from a stack that reads tokens.
A question beside each window of its context.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from plait import PlaitError, notice
from plait.data import in_batches
from plait.interfaces import Batch, Example, Outputs, RunContext
from plait_structure.splitting import Span


def require_forward(run: RunContext) -> None:
    """These tasks answer with places in the text, which reversed tokens have lost."""
    if run.tokenizers["source"].backward:
        raise run.recipe.options.tokenizer.refuse(
            "backward", f"the task {run.task.name} reads a text from its start. Remove it."
        )


def token_mask(batch: Batch) -> Tensor:
    return batch["source.mask" if "source" in batch else "target.mask"]


def top_states(outputs: Outputs) -> Tensor:
    memory = outputs.encoder or outputs.decoder
    assert memory is not None
    return memory.states


def windows(length: int, room: int, overlap: int) -> list[range]:
    """Stretches of at most `room` that cover `length`. Neighbours share up to half of one."""
    overlap = min(overlap, room // 2)
    starts = range(0, max(length - overlap, 1), room - overlap)
    return [range(start, min(start + room, length)) for start in starts]


class Reader:
    """A run's stack, with the tokenizer and the batch name that feed it."""

    def __init__(self, run: RunContext) -> None:
        self.model, self.device = run.model, run.device
        self.batch_tokens = run.task.options.batch_tokens
        self.side = "target" if run.model.encoder is None else "source"
        self.tokenizer = run.tokenizers[self.side]
        self.limit = run.model.sole_stack().limit or sys.maxsize

    def room(self, texts: int, length: int = sys.maxsize) -> int:
        """How many tokens one text or a pair may have, in `length` positions."""
        length = min(length, self.limit)
        empty: list[Sequence[int]] = [[]] * texts
        room = length - len(self.tokenizer.frame(*empty)[0])
        if room < texts:
            raise PlaitError(f"{length} positions leave no room for text. Allow more.")
        return room

    def states(self, batch: Batch) -> Tensor:
        """The top layer: [B, S, D]."""
        if (decoder := self.model.decoder) is not None:
            return self.model.decode(batch, decoder.start(continues=False)).states
        memory = self.model.encode(batch)
        assert memory is not None
        return memory.states


Subword = Literal["first", "last", "both"]
Word = dict[str, Any]
"""What is said of one word, JSON-ready."""
LONGEST_WINDOW = 4096
"""The tokens read at once by a stack with no limit of its own, since attention is quadratic."""


@dataclass(frozen=True)
class Sentence:
    """Token ids, and for each word the two tokens whose states are averaged. They may be one."""

    ids: list[int]
    left: list[int]
    right: list[int]


def at_words(states: Tensor, batch: Batch) -> Tensor:
    """From the states of tokens [B, S, D] to those of words [B, W, D]."""
    rows = torch.arange(len(states), device=states.device).unsqueeze(1) * states.size(1)
    left, right = (
        states.flatten(0, 1).index_select(0, (rows + batch[name]).flatten())
        for name in ("words", "words.right")
    )
    return ((left + right) / 2).view(*batch["words"].shape, -1)


def word_loss(scores: Tensor, labels: Tensor, counted: Tensor, smoothing: float = 0.0) -> Tensor:
    """The summed cross-entropy of scores [B, W, labels], at the words that are `counted` [B, W].

    The others are ignored, as a label of -1 is: cutting them out would wait for the device.
    """
    return torch.nn.functional.cross_entropy(
        scores.flatten(0, 1).float(),
        labels.masked_fill(~counted, -1).flatten(),
        ignore_index=-1,
        reduction="sum",
        label_smoothing=smoothing,
    )


def trial_words(batch: Batch, **labels: Tensor) -> Batch:
    """For the conformance kit: each token is a word, with these labels [B, S]."""
    mask = token_mask(batch)
    places = mask.cumsum(1) - 1
    named = {"words": places, "words.right": places, **labels}
    return {name: each * mask for name, each in named.items()} | {f"{n}.mask": mask for n in named}


class WordReader(Reader):
    def __init__(self, run: RunContext, subword: Subword | None) -> None:
        super().__init__(run)
        # At a word's first token, a decoder has not yet seen the word.
        self.subword = subword or ("first" if self.side == "source" else "last")
        self.longest = self.room(1, run.model.sole_stack().limit or LONGEST_WINDOW)

    def tokenize(self, sentences: Sequence[Sequence[str]]) -> list[Sentence]:
        """Words are tokenised in their sentence, since a space before one changes its tokens."""
        texts = [" ".join(words) for words in sentences]
        encoded, spans = self.tokenizer.encode(texts), self.tokenizer.spans(texts)
        return [self._align(*each) for each in zip(sentences, encoded, spans, strict=True)]

    def example(self, sentence: Sentence, window: range, words: Sequence[int]) -> Example:
        """A stretch of the tokens, and the places in it of the words with these numbers."""
        ids, owners = self.tokenizer.frame(sentence.ids[window.start : window.stop])
        shift = (owners.index(0) if window else 0) - window.start
        return {
            self.side: ids,
            "words": [sentence.left[word] + shift for word in words],
            "words.right": [min(sentence.right[word], window[-1]) + shift for word in words],
        }

    def cut(self, sentence: Sentence, overlap: int = 0) -> Iterator[tuple[range, range]]:
        """Windows that fit the stack, each with the words that it sees best."""
        found = windows(len(sentence.ids), self.longest, overlap)
        done = 0
        for window, following in zip(found, [*found[1:], None], strict=True):
            border = (window.stop + following.start) // 2 if following else window.stop
            words = range(done, done := bisect_left(sentence.left, border))
            yield window, words

    def read(
        self, sentences: Sequence[Sequence[str]]
    ) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """Batches of the sentences that have words: their numbers, states [B, W, D] and mask."""
        tokenized = self.tokenize(sentences)
        whole = {n: {"words": each.left} for n, each in enumerate(tokenized) if each.left}
        for numbers, padded in in_batches(whole, self.batch_tokens, self.device):
            mask = padded["words.mask"]
            found = self._word_states([tokenized[number] for number in numbers])
            states = found.new_zeros(*mask.shape, found.size(1))
            states[mask] = found
            yield numbers, states, mask

    def _word_states(self, sentences: Sequence[Sentence]) -> Tensor:
        pieces = [
            self.example(sentence, window, words)
            for sentence in sentences
            for window, words in self.cut(sentence, overlap=self.longest // 2)
        ]
        found = {}
        for numbers, batch in in_batches(dict(enumerate(pieces)), self.batch_tokens, self.device):
            for number, states in zip(numbers, at_words(self.states(batch), batch), strict=True):
                found[number] = states[: len(pieces[number]["words"])]
        return torch.cat([found[number] for number in range(len(pieces))])

    def _align(self, words: Sequence[str], ids: list[int], spans: list[Span]) -> Sentence:
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        ids, firsts, lasts = list(ids), [], []
        place = added = 0
        for word in words:
            first, stop = bisect_right(ends, place), bisect_left(starts, place + len(word))
            if first < stop:
                firsts.append(first + added)
                lasts.append(stop - 1 + added)
            else:  # the tokenizer dropped the word, and it needs an answer all the same
                unknown = self.tokenizer.vocabulary.unk
                ids.insert(
                    first + added, self.tokenizer.vocabulary.eos if unknown is None else unknown
                )
                firsts.append(first + added)
                lasts.append(first + added)
                added += 1
            place += len(word) + 1
        left = lasts if self.subword == "last" else firsts
        return Sentence(ids, left, firsts if self.subword == "first" else lasts)


@dataclass(frozen=True)
class Passage:
    """One input of the model. Its context's tokens start at `offset`, and came from `spans`."""

    example: Example
    offset: int
    spans: Sequence[Span]

    def tokens_of(self, start: int, end: int) -> list[int] | None:
        """The places of the first and last token of a slice of the context, if it is all here."""
        inside = [n for n, (a, b) in enumerate(self.spans, self.offset) if a < end and start < b]
        if not inside or start < self.spans[0][0] or end > self.spans[-1][1]:
            return None
        return [inside[0], inside[-1]]


class PassageReader(Reader):
    def __init__(self, run: RunContext, length: int, overlap: int) -> None:
        super().__init__(run)
        self.longest, self.overlap = self.room(2, length), overlap

    def passages(self, questions: Sequence[str], contexts: Sequence[str]) -> list[list[Passage]]:
        """For each question, windows that cover its context. An empty context has one."""
        distinct = list(dict.fromkeys(contexts))
        tokens = zip(self.tokenizer.encode(distinct), self.tokenizer.spans(distinct), strict=True)
        known = dict(zip(distinct, tokens, strict=True))
        asked, most = self.tokenizer.encode([each.strip() for each in questions]), self.longest // 2
        if count := sum(len(ids) > most for ids in asked):
            notice(f"{count} question(s) pass {most} tokens, half a window, and are cut there.")
        return [
            self._cut(question[:most], *known[context])
            for question, context in zip(asked, contexts, strict=True)
        ]

    def _cut(self, question: list[int], context: list[int], spans: list[Span]) -> list[Passage]:
        closed = len(self.tokenizer.frame(question)[0])
        passages = []
        for window in windows(len(context), self.longest - len(question), self.overlap):
            ids, owners = self.tokenizer.frame(question, context[window.start : window.stop])
            offset = owners.index(1) if window else 0
            example = {
                self.side: ids,
                f"{self.side}.segments": [int(place >= closed) for place in range(len(ids))],
                "context": [int(owner == 1) for owner in owners],
            }
            passages.append(Passage(example, offset, spans[window.start : window.stop]))
        return passages
