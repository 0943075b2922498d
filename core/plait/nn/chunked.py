"""Runs a stack over the many windows of long texts, with the activations of a few at a time."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from plait.interfaces.batch import Batch
from plait.interfaces.memory import Memory

CHUNK_TOKENS = 4096


def read_in_chunks(read: Callable[[Batch], Memory], batch: Batch, side: str) -> Memory:
    """Return `read(batch)`. A large batch's chunks are computed again in the backward pass."""
    rows, width = batch[side].shape
    if rows * width <= 2 * CHUNK_TOKENS:
        return read(batch)

    def run(_: Tensor, chunk: Batch) -> Memory:
        return read(chunk)

    step, parts = max(CHUNK_TOKENS // width, 1), []
    for start in range(0, rows, step):
        own = {k: each[start : start + step] for k, each in batch.items() if k.startswith(side)}
        # From the first argument, torch learns which device's generator to wind back for dropout.
        parts.append(checkpoint(run, own[side], own, use_reentrant=False))
    states = torch.cat([each.states for each in parts])

    def join(tensors: Sequence[Tensor]) -> Tensor:
        return states if tensors[0] is parts[0].states else torch.cat(list(tensors))

    return Memory(
        states,
        torch.cat([each.mask for each in parts]),
        summary=torch.cat([each.summary for each in parts]),
        layers=tuple(map(join, zip(*(each.layers for each in parts), strict=True))),
        values=join([each.values for each in parts]),
    )
