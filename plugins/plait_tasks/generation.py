"""Runs a search over many sources, in batches of like length."""

from collections.abc import Iterator, Mapping

import torch

from plait import Run
from plait.interfaces import Hypothesis, collate


def generate(
    run: Run, sources: Mapping[int, list[int]], caps: Mapping[int, int]
) -> dict[int, list[Hypothesis]]:
    """The hypotheses for each numbered source, none longer than its cap."""
    model = run.model
    found: dict[int, list[Hypothesis]] = {}
    assert model.decoder is not None and run.search is not None
    start = [model.vocabularies["target"].bos]
    for numbers in _by_length(sources, run.task.options.batch_tokens):
        batch = collate({"source": [sources[n] for n in numbers], "target": [start] * len(numbers)})
        batch = {name: tensor.to(run.device) for name, tensor in batch.items()}
        hypotheses = run.search.search(
            model.scorer(),
            model.decoder.start(model.encode(batch)),
            batch["target"],
            batch["target.mask"],
            torch.tensor([caps[n] for n in numbers], device=run.device),
        )
        found |= dict(zip(numbers, hypotheses, strict=True))
    return found


def _by_length(sources: Mapping[int, list[int]], tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for number in sorted(sources, key=lambda each: len(sources[each])):
        if batch and (len(batch) + 1) * len(sources[number]) > tokens:
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch
