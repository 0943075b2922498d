"""Turns sentences into word states, and questions with long contexts into windows."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from plait import notice
from plait.data import Backbone
from plait.interfaces import Batch, Example, Outputs, RunContext
from plait_structure.splitting import Span

Result = TypeVar("Result")


def require_forward(run: RunContext) -> None:
    """Refuse a backward tokenizer, since these tasks answer with positions in the text."""
    if run.tokenizers["source"].backward:
        raise run.recipe.options.tokenizer.refuse(
            "backward", f"the task {run.task.name} reads text forward only. Remove it."
        )


def token_mask(batch: Batch) -> Tensor:
    return batch["source.mask" if "source" in batch else "target.mask"]


def hidden_states(outputs: Outputs) -> Tensor:
    memory = outputs.encoder or outputs.decoder
    assert memory is not None
    return memory.states


def windows(length: int, size: int, overlap: int) -> list[range]:
    """Cover `length` tokens with windows of at most `size`, which overlap by at most half."""
    overlap = min(overlap, size // 2)
    starts = range(0, max(length - overlap, 1), size - overlap)
    return [range(start, min(start + size, length)) for start in starts]


Subword = Literal["first", "last", "both"]
Word = dict[str, Any]
"""The annotations of one word, as JSON-ready values."""
LONGEST_WINDOW = 4096
"""The window size for a stack with no position limit, since attention's cost is quadratic."""


@dataclass(frozen=True)
class Sentence:
    """Token ids and, for each word, two token positions, perhaps equal, to average."""

    ids: list[int]
    left: list[int]
    right: list[int]


def word_states(states: Tensor, batch: Batch) -> Tensor:
    """Gather the states of words [B, W, D] from those of tokens [B, S, D]."""
    rows = torch.arange(len(states), device=states.device).unsqueeze(1) * states.size(1)
    left, right = (
        states.flatten(0, 1).index_select(0, (rows + batch[name]).flatten())
        for name in ("words", "words.right")
    )
    return ((left + right) / 2).view(*batch["words"].shape, -1)


def word_loss(scores: Tensor, labels: Tensor, counted: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the summed cross-entropy of `scores` [B, W, labels] where `counted` [B, W].

    Other words get the ignored label -1, since indexing by the mask would synchronize the GPU.
    """
    return torch.nn.functional.cross_entropy(
        scores.flatten(0, 1).float(),
        labels.masked_fill(~counted, -1).flatten(),
        ignore_index=-1,
        reduction="sum",
        label_smoothing=smoothing,
    )


def trial_words(batch: Batch, **labels: Tensor) -> Batch:
    """Return labels [B, S] for the conformance kit, treating each token as a word."""
    mask = token_mask(batch)
    places = mask.cumsum(1) - 1
    named = {"words": places, "words.right": places, **labels}
    return {name: each * mask for name, each in named.items()} | {f"{n}.mask": mask for n in named}


class WordEncoder(Backbone):
    """Computes one state for each word, in sliding windows if a sentence is too long."""

    def __init__(self, run: RunContext, subword: Subword | None) -> None:
        super().__init__(run)
        # At a word's first token, a decoder has not yet seen the word.
        self.subword = subword or ("first" if self.side == "source" else "last")
        self.max_tokens = self.text_capacity(self.stack.limit or LONGEST_WINDOW)

    def tokenize(self, sentences: Sequence[Sequence[str]]) -> list[Sentence]:
        """Tokenize words within their sentence, since a leading space changes a word's tokens."""
        texts = [" ".join(words) for words in sentences]
        encoded, spans = self.tokenizer.encode(texts), self.tokenizer.spans(texts)
        return [self._align(*each) for each in zip(sentences, encoded, spans, strict=True)]

    def example(self, sentence: Sentence, window: range, words: Sequence[int]) -> Example:
        """Return a window of the tokens, with the positions in it of the words numbered `words`."""
        ids, sequence_ids = self.tokenizer.frame(sentence.ids[window.start : window.stop])
        shift = (sequence_ids.index(0) if window else 0) - window.start
        return {
            self.side: ids,
            "words": [sentence.left[word] + shift for word in words],
            "words.right": [min(sentence.right[word], window[-1]) + shift for word in words],
        }

    def windows_of(self, sentence: Sentence, overlap: int = 0) -> Iterator[tuple[range, range]]:
        """Yield windows that fit the model, each with the words that have most context in it."""
        found = windows(len(sentence.ids), self.max_tokens, overlap)
        done = 0
        for window, following in zip(found, [*found[1:], None], strict=True):
            boundary = (window.stop + following.start) // 2 if following else window.stop
            words = range(done, done := bisect_left(sentence.left, boundary))
            yield window, words

    def map_sentences(
        self,
        function: Callable[[Tensor, Tensor], Iterable[Result]],
        sentences: Sequence[Sequence[str]],
    ) -> dict[int, Result]:
        """Call `function(states, mask)` on batches, and return its results by sentence number.

        The states are [B, W, D], with one for each word. Empty sentences are left out.
        """
        tokenized = self.tokenize(sentences)

        def encode_batch(numbers: list[int], padded: Batch) -> Iterable[Result]:
            mask = padded["words.mask"]
            found = self._word_states([tokenized[number] for number in numbers])
            states = found.new_zeros(*mask.shape, found.size(1))
            states[mask] = found
            return function(states, mask)

        words = {n: {"words": each.left} for n, each in enumerate(tokenized) if each.left}
        return self.map_batches(encode_batch, words)

    def _word_states(self, sentences: Sequence[Sentence]) -> Tensor:
        examples = [
            self.example(sentence, window, words)
            for sentence in sentences
            for window, words in self.windows_of(sentence, overlap=self.max_tokens // 2)
        ]

        def encode_batch(numbers: list[int], batch: Batch) -> Iterator[Tensor]:
            rows = word_states(self.forward(batch).states, batch)
            return (row[: len(examples[n]["words"])] for n, row in zip(numbers, rows, strict=True))

        found = self.map_batches(encode_batch, dict(enumerate(examples)))
        return torch.cat([found[number] for number in range(len(examples))])

    def _align(self, words: Sequence[str], ids: list[int], spans: list[Span]) -> Sentence:
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        ids, firsts, lasts = list(ids), [], []
        position = added = 0
        for word in words:
            first, stop = bisect_right(ends, position), bisect_left(starts, position + len(word))
            if first < stop:
                firsts.append(first + added)
                lasts.append(stop - 1 + added)
            else:  # the tokenizer dropped the word, which still needs a prediction
                unknown = self.tokenizer.vocabulary.unk
                ids.insert(
                    first + added, self.tokenizer.vocabulary.eos if unknown is None else unknown
                )
                firsts.append(first + added)
                lasts.append(first + added)
                added += 1
            position += len(word) + 1
        left = lasts if self.subword == "last" else firsts
        return Sentence(ids, left, firsts if self.subword == "first" else lasts)


@dataclass(frozen=True)
class Passage:
    """A question and a window of context, whose tokens start at `offset` and cover `spans`."""

    example: Example
    offset: int
    spans: Sequence[Span]

    def tokens_of(self, start: int, end: int) -> list[int] | None:
        """Return the first and last token of a character span, or None if it is not all here."""
        inside = [n for n, (a, b) in enumerate(self.spans, self.offset) if a < end and start < b]
        if not inside or start < self.spans[0][0] or end > self.spans[-1][1]:
            return None
        return [inside[0], inside[-1]]


class PassageEncoder(Backbone):
    """Pairs each question with overlapping windows of its context."""

    def __init__(self, run: RunContext, length: int, overlap: int) -> None:
        super().__init__(run)
        self.max_tokens = self.text_capacity(min(length, self.stack.limit or length), pair=True)
        self.overlap = overlap

    def passages(self, questions: Sequence[str], contexts: Sequence[str]) -> list[list[Passage]]:
        """Return, for each question, windows that cover its context. An empty context has one."""
        distinct = list(dict.fromkeys(contexts))
        tokens = zip(self.tokenizer.encode(distinct), self.tokenizer.spans(distinct), strict=True)
        tokenized = dict(zip(distinct, tokens, strict=True))
        asked, max_question = (
            self.tokenizer.encode([each.strip() for each in questions]),
            self.max_tokens // 2,
        )
        if count := sum(len(ids) > max_question for ids in asked):
            notice(
                f"{count} question(s) exceed {max_question} tokens, half a window, and are "
                "truncated."
            )
        return [
            self._split_context(question[:max_question], *tokenized[context])
            for question, context in zip(asked, contexts, strict=True)
        ]

    def _split_context(
        self, question: list[int], context: list[int], spans: list[Span]
    ) -> list[Passage]:
        passages = []
        for window in windows(len(context), self.max_tokens - len(question), self.overlap):
            ids, sequence_ids = self.tokenizer.frame(question, context[window.start : window.stop])
            offset = sequence_ids.index(1) if window else 0
            example = {
                self.side: ids,
                f"{self.side}.segments": self.segment_ids(question, len(ids)),
                "context": [int(owner == 1) for owner in sequence_ids],
            }
            passages.append(Passage(example, offset, spans[window.start : window.stop]))
        return passages
