"""What the tasks that read a text with one stack share."""

from collections.abc import Mapping, Sequence
from typing import Any

from plait import Model, PlaitError, Run, notice
from plait.interfaces import Options, Pooling, Row, Task, option
from plait_classify.poolings.first import FirstPooling
from plait_classify.reader import Reader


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

    def reader(self, run: Run) -> Reader:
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
