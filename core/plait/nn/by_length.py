"""Encodes a batch of mixed lengths in groups of similar length, to spend little on padding."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from plait.interfaces.batch import Batch
from plait.interfaces.memory import Memory

PASS_TOKENS = 96
"""Padding of fewer tokens than this costs less than another pass through the encoder."""


def encode_by_length(encode: Callable[[Batch], Memory], batch: Batch, side: str) -> Memory:
    """Return `encode(batch)`. A GPU gains more from one large pass, so this cuts only on a CPU."""
    mask = batch[f"{side}.mask"]
    if mask.device.type != "cpu":
        return encode(batch)
    lengths, order = mask.sum(1).clamp(min=1).sort(descending=True, stable=True)
    groups = order.tensor_split(_cuts(lengths.tolist()))
    if len(groups) == 1:
        return encode(batch)
    parts = [encode(_select(batch, side, rows)) for rows in groups]
    restore, spare = order.argsort(), mask.size(1) - int(lengths[0])

    def join(tensors: Sequence[Tensor]) -> Tensor:
        width = tensors[0].size(1) + spare
        padding = ((0, 0) * (x.dim() - 2) + (0, width - x.size(1)) for x in tensors)
        return torch.cat([*map(nn.functional.pad, tensors, padding)])[restore]

    states = join([each.states for each in parts])

    def join_others(tensors: Sequence[Tensor]) -> Tensor:
        return states if tensors[0] is parts[0].states else join(tensors)

    return Memory(
        states,
        join([each.mask for each in parts]),
        summary=torch.cat([each.summary for each in parts])[restore],
        layers=tuple(map(join_others, zip(*(each.layers for each in parts), strict=True))),
        values=join_others([each.values for each in parts]),
    )


def _cuts(lengths: list[int]) -> list[int]:
    """Return where new groups start, among lengths that run from long to short."""
    cuts, width, padding = [], lengths[0], 0
    for place, length in enumerate(lengths):
        padding += width - length
        if padding > PASS_TOKENS:
            cuts.append(place)
            width, padding = length, 0
    return cuts


def _select(batch: Batch, side: str, rows: Tensor) -> Batch:
    """Return these rows of one side's columns, without the padding that they all have."""
    own = {name: each[rows] for name, each in batch.items() if name.startswith(side)}
    width = max(int(own[f"{side}.mask"].sum(1).max()), 1)
    per_token = {name for name in own if ".spellings" not in name}
    return {name: each[:, :width] if name in per_token else each for name, each in own.items()}
