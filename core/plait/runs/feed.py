"""A split as a run's model reads it: tokenised, cached and cut into batches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from plait.data.batching import plan_batches, plan_lanes
from plait.data.examples import encode
from plait.messages import notice
from plait.runs import tokenizers
from plait.runs.provenance import cache_key, files_used

if TYPE_CHECKING:
    from plait.data.corpus import Split
    from plait.runs.run import Run


class Feed:
    def __init__(self, run: "Run", split: "Split", *, training: bool) -> None:
        stacks = (run.model.encoder, run.model.decoder)
        limits = [None if stack is None else (stack.limit, stack.endless) for stack in stacks]
        task = (run.task.learned, files_used(run.task.options))
        key = cache_key(run.task.options, task, tokenizers.fingerprint(run), limits, training)
        self.in_lanes = run.task.carries_state(run.model)
        examples = encode(split, lambda rows: run.task.examples(run, rows, training=training), key)
        if training and (cut := np.count_nonzero(examples.lengths.get("truncated", 0))):
            notice(
                f"{cut:,} of the {len(examples):,} examples of data.{split.name} pass the limit "
                "on length, and are truncated."
            )
        self.batch = examples.batch
        self.sizes: np.ndarray = run.task.size(examples.lengths)
        self._widths = np.maximum.reduce(list(examples.lengths.values()))

    def plan(self, tokens: int, seed: Sequence[int] | None = None) -> list[np.ndarray]:
        """The examples of each batch in one pass. With no seed, from short to long."""
        if self.in_lanes:
            return plan_lanes(self.sizes, tokens)
        return plan_batches(self.sizes, self._widths, tokens, seed)
