"""Runs a search over many sources, in batches of like length."""

from collections.abc import Mapping, Sequence

import torch

from plait import Run
from plait.data import in_batches
from plait.interfaces import Hypothesis, Search


def generate(
    run: Run, texts: Sequence[str], sources: Mapping[int, list[int]], caps: Mapping[int, int]
) -> dict[int, list[Hypothesis]]:
    """The hypotheses for each source, by the number of its text, none longer than its cap."""
    scorer = run.scorer()
    found: dict[int, list[Hypothesis]] = {}
    assert run.search is not None
    start = [scorer.vocabulary.bos]
    examples = {number: {"source": ids, "target": start} for number, ids in sources.items()}
    for numbers, batch in in_batches(examples, run.task.options.batch_tokens, run.device):
        hypotheses = run.search.search(
            scorer,
            Search.seed_rows(scorer.start(batch), [texts[n] for n in numbers], run.device),
            batch["target"],
            batch["target.mask"],
            torch.tensor([caps[n] for n in numbers], device=run.device),
        )
        found |= dict(zip(numbers, hypotheses, strict=True))
    return found
