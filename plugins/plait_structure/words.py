"""One vector a word, from a stack that reads tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from plait import Run
from plait.data import in_batches
from plait.interfaces import Batch, Example
from plait_structure.reader import Reader, token_mask, windows
from plait_structure.splitting import Span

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
    def __init__(self, run: Run, subword: Subword | None) -> None:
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
