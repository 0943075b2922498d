"""Tokenization, truncation and batching for the tasks that encode a text with one stack."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from plait import Model, PlaitError, notice
from plait.data import Backbone
from plait.interfaces import (
    Attention,
    Batch,
    Example,
    Options,
    Pooling,
    Row,
    RunContext,
    Task,
    option,
)
from plait_classify.poolings import FirstPooling

Token = TypeVar("Token")
Result = TypeVar("Result")

MAX_LENGTH_WITH_ATTENTION = 2048
"""The default limit for a stack with no position table, if its cost is quadratic in the length."""
MAX_LENGTH = 100_000
"""The default limit for any other stack with no position table."""
MAX_CHARACTERS_PER_TOKEN = 256
"""Text beyond this many characters for each token of the limit is dropped before tokenizing."""


@dataclass
class Encoding:
    """One text or a pair as token ids, truncated and with special tokens added."""

    ids: list[int]
    sequence_ids: list[int | None]
    """For each token, the text that it belongs to: 0, 1, or None for a special token."""
    truncated: bool
    segments: list[int]


class TextEncoder(Backbone):
    """Encodes texts or pairs in at most `max_length` tokens, including the special tokens.

    Attributes:
        limit: the length past which an input is truncated.
    """

    def __init__(self, run: RunContext, max_length: int | None) -> None:
        super().__init__(run)
        limits = [each for each in (self.stack.limit, max_length) if each]
        has_attention = any(isinstance(module, Attention) for module in self.stack.modules())
        self.max_length = min(
            limits, default=MAX_LENGTH_WITH_ATTENTION if has_attention else MAX_LENGTH
        )
        self.has_default_limit = not limits
        self.limit = self.max_length

    def encode(self, inputs: Sequence[Sequence[str]]) -> list[Encoding]:
        """Tokenize and truncate the inputs, each of which is one text or two."""
        clipped = [[self.clip(text) for text in texts] for texts in inputs]
        encoded = iter(self.tokenizer.encode([text for texts in clipped for text in texts]))
        encoding = [self.frame(*(next(encoded) for _ in texts)) for texts in clipped]
        for each, kept, texts in zip(encoding, clipped, inputs, strict=True):
            each.truncated |= kept != list(texts)
        return encoding

    def clip(self, text: str) -> str:
        """Shorten a text that is far past the limit, so that tokenizing it stays cheap."""
        length = MAX_CHARACTERS_PER_TOKEN * max(self.max_length, MAX_LENGTH_WITH_ATTENTION)
        from_left = (self.tokenizer.truncation_side == "left") != self.tokenizer.backward
        return text[-length:] if from_left else text[:length]

    def truncate(self, tokens: list[Token], length: int) -> list[Token]:
        """Keep at most `length` tokens, dropping the rest on the tokenizer's truncation side."""
        return tokens[-length:] if self.tokenizer.truncation_side == "left" else tokens[:length]

    def shorten(
        self, first: list[int], second: list[int] | None, capacity: int
    ) -> tuple[list[int], list[int] | None]:
        """Truncate a text or a pair to `capacity` tokens in all, a pair's longer text first."""
        if second is None:
            return self.truncate(first, capacity), None
        if len(first) > len(second):
            second = self.truncate(second, capacity // 2)
            return self.truncate(first, capacity - len(second)), second
        first = self.truncate(first, capacity // 2)
        return first, self.truncate(second, capacity - len(first))

    def frame(self, first: list[int], second: list[int] | None = None) -> Encoding:
        """Truncate to the limit, and add the special tokens."""
        capacity = self.capacity(pair=second is not None)
        truncated = len(first) + len(second or ()) > capacity
        first, second = self.shorten(first, second, capacity)
        ids, sequence_ids = self.tokenizer.frame(first, second)
        segments = [0] * len(ids) if second is None else self.segment_ids(first, len(ids))
        return Encoding(ids, sequence_ids, truncated, segments)

    def capacity(self, *, pair: bool = False) -> int:
        """Return how many tokens remain for text beside the special tokens."""
        return self.text_capacity(self.max_length, pair=pair)

    def example(self, encoding: Encoding) -> Example:
        return {self.side: encoding.ids, f"{self.side}.segments": encoding.segments}

    def map(
        self,
        function: Callable[[list[int], Batch], Iterable[Result]],
        inputs: Mapping[int, Encoding],
    ) -> dict[int, Result]:
        """Call `function(numbers, batch)` on batches of inputs, and return each row's result."""
        return self.map_batches(function, {n: self.example(each) for n, each in inputs.items()})

    def count_truncated(self, truncated: Sequence[bool]) -> int:
        """Count the truncated inputs of a split that is being scored, and give a notice."""
        if count := sum(truncated):
            notice(
                f"{count:,} of {len(truncated):,} inputs exceed the limit of {self.limit:,} "
                "tokens, and are truncated."
            )
        return count


class EncodingTask(Task):
    """A task whose model has one stack: an encoder, or a decoder without an encoder."""

    class Options(Task.Options):
        max_length: int | None = option(
            None,
            "Truncate inputs to this many tokens. A position table's limit always holds. With "
            "neither, the limit is 2,048 for a stack with attention and 100,000 for any other.",
            ge=3,
        )

    options: Options

    def encoder(self, run: RunContext) -> TextEncoder:
        return TextEncoder(run, self.options.max_length)

    def texts(self, row: Row) -> dict[str, str]:
        return {"source": " ".join(row[field] for field in self.inputs)}

    def size(self, lengths: Mapping[str, Any]) -> Any:
        return lengths["source" if "source" in lengths else "target"]


def build_pooling(options: Options, model: Model, width: int) -> Pooling:
    pooling = Pooling.build(options, width)
    if (
        any(isinstance(each, FirstPooling) for each in pooling.modules())
        and model.sole_stack().causal
    ):
        raise options.refuse(
            None, "in a causal model, the first token cannot see the text. Use last."
        )
    return pooling


def count_unlabelled(rows: Sequence[Row], unlabelled: str = "") -> int:
    """Count the rows that have no label, and report them in a notice."""
    count = sum(row["label"].strip() == unlabelled for row in rows)
    if count == len(rows):
        raise PlaitError(
            "no record of this split has a label, so none can be scored. Check the `label` "
            "column, or use `plait predict`."
        )
    if count:
        notice(f"{count:,} of {len(rows):,} records have no label, and are not scored.")
    return count
