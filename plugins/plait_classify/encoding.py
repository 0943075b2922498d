"""Takes texts through the one stack of a model.
What the tasks that read a text with one stack share.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from plait import Model, PlaitError, notice
from plait.data import in_batches
from plait.interfaces import (
    Attention,
    Batch,
    Decoder,
    Example,
    Memory,
    Options,
    Pooling,
    Row,
    RunContext,
    Task,
    option,
)
from plait_classify.poolings import FirstPooling

Token = TypeVar("Token")

MAX_LENGTH_WITH_ATTENTION = 2048
"""The default limit for a stack with no position table, if its cost is quadratic in the length."""
MAX_LENGTH = 100_000
"""The default limit for any other stack with no position table."""
MAX_CHARACTERS_PER_TOKEN = 256
"""Text beyond this many characters for each token of the limit is dropped before tokenizing."""


@dataclass
class Framed:
    """One text or a pair, as a stack reads it."""

    ids: list[int]
    owners: list[int | None]
    """For each id, the text that it belongs to: 0, 1, or None for a control token."""
    truncated: bool
    segments: list[int]


class Reader:
    """`room` is the most tokens that the run's stack is given, control tokens included."""

    def __init__(self, run: RunContext, max_length: int | None) -> None:
        self.run = run
        self.stack, self.side = run.model.sole_stack(), run.model.input_side
        self.tokenizer = run.tokenizers[self.side]
        limits = [each for each in (self.stack.limit, max_length) if each]
        attends = any(isinstance(module, Attention) for module in self.stack.modules())
        self.room = min(limits, default=MAX_LENGTH_WITH_ATTENTION if attends else MAX_LENGTH)
        self.has_default_limit = not limits

    def frame_texts(self, inputs: Sequence[Sequence[str]]) -> list[Framed]:
        """Each input is one text or two."""
        clipped = [[self.clip(text) for text in texts] for texts in inputs]
        encoded = iter(self.tokenizer.encode([text for texts in clipped for text in texts]))
        framed = [self.frame(*(next(encoded) for _ in texts)) for texts in clipped]
        for each, kept, texts in zip(framed, clipped, inputs, strict=True):
            each.truncated |= kept != list(texts)
        return framed

    def clip(self, text: str) -> str:
        """Shorten a text that is far past the limit, so that tokenizing it stays cheap."""
        length = MAX_CHARACTERS_PER_TOKEN * max(self.room, MAX_LENGTH_WITH_ATTENTION)
        from_left = (self.tokenizer.truncation_side == "left") != self.tokenizer.backward
        return text[-length:] if from_left else text[:length]

    def truncate(self, tokens: list[Token], length: int) -> list[Token]:
        """Keep at most `length` tokens, dropping the rest on the tokenizer's truncation side."""
        return tokens[-length:] if self.tokenizer.truncation_side == "left" else tokens[:length]

    def frame(self, first: list[int], second: list[int] | None = None) -> Framed:
        """Truncate to the limit, in a pair from the longer text first, and add control tokens."""
        room = self.text_room(pair=second is not None)
        truncated = len(first) + len(second or ()) > room
        if second is None:
            first = self.truncate(first, room)
        elif len(first) > len(second):
            second = self.truncate(second, room // 2)
            first = self.truncate(first, room - len(second))
        else:
            first = self.truncate(first, room // 2)
            second = self.truncate(second, room - len(first))
        ids, owners = self.tokenizer.frame(first, second)
        # With no second text, every token is in the first segment.
        closed = len(ids) if second is None else len(self.tokenizer.frame(first)[0])
        return Framed(ids, owners, truncated, [0] * closed + [1] * (len(ids) - closed))

    def text_room(self, *, pair: bool = False) -> int:
        """The tokens that are left for text."""
        controls = len(self.tokenizer.frame([], [] if pair else None)[0])
        if self.room - controls < 1 + pair:
            raise PlaitError(
                f"{self.room} positions leave no room for text beside {controls} control tokens. "
                "Raise `task.max_length`, or the stack's limit."
            )
        return self.room - controls

    def example(self, framed: Framed) -> Example:
        return {self.side: framed.ids, f"{self.side}.segments": framed.segments}

    def batches(self, inputs: Mapping[int, Framed]) -> Iterator[tuple[list[int], Batch]]:
        """Numbered inputs, a batch at a time, with each row's number."""
        examples = {number: self.example(framed) for number, framed in inputs.items()}
        return in_batches(examples, self.run.task.options.batch_tokens, self.run.device)

    def read(self, batch: Batch) -> Memory:
        if isinstance(self.stack, Decoder):
            return self.run.model.decode(batch, self.stack.start(continues=False))
        memory = self.run.model.encode(batch)
        assert memory is not None
        return memory

    def memories(self, inputs: Mapping[int, Framed]) -> Iterator[tuple[list[int], Memory]]:
        return ((numbers, self.read(batch)) for numbers, batch in self.batches(inputs))

    def count_truncated(self, truncated: Sequence[bool]) -> int:
        """Count the truncated inputs of a split that is being scored, and give a notice."""
        if count := sum(truncated):
            notice(
                f"{count:,} of {len(truncated):,} inputs pass the limit of {self.room:,} tokens, "
                "and are truncated."
            )
        return count


class ReadingTask(Task):
    """A task on an encoder, or on a decoder that stands alone."""

    class Options(Task.Options):
        max_length: int | None = option(
            None,
            "Truncate inputs to this many tokens. A position table's limit always holds. With "
            "neither, the limit is 2,048 for a stack with attention and 100,000 for any other.",
            ge=3,
        )

    options: Options

    def reader(self, run: RunContext) -> Reader:
        return Reader(run, self.options.max_length)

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
        raise options.refuse(None, "a causal stack's first state has seen no text. Use last.")
    return pooling


def count_unlabelled(rows: Sequence[Row]) -> int:
    """How many rows cannot be scored, which is also said in a notice."""
    count = sum(not row["label"].strip() for row in rows)
    if count == len(rows):
        raise PlaitError(
            "no record of this split has a label, so none can be scored. Check the `label` "
            "column, or use `plait predict`."
        )
    if count:
        notice(f"{count:,} of {len(rows):,} records have no label, and count toward no score.")
    return count
