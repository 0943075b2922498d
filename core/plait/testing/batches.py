"""Changes to a sample that must not change what a part makes of it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from plait.interfaces import Batch


def alone(batch: Batch, row: int) -> Batch:
    """One row, with the padding that it had."""
    return {name: each[row : row + 1] for name, each in batch.items()}


def widened(batch: Batch, extra: int) -> Batch:
    """With more zeros on the right."""
    return {
        name: torch.cat([each, each.new_zeros(len(each), extra, *each.shape[2:])], dim=1)
        for name, each in batch.items()
    }


def littered(batch: Batch) -> Batch:
    """With garbage in place of the zeros at padding."""
    return batch | {name: litter(batch[name], batch[f"{name}.mask"]) for name in vectors(batch)}


def litter(x: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask.unsqueeze(-1), x, 5 * torch.randn_like(x))


def vectors(batch: Batch) -> Iterator[str]:
    """The names that hold vectors, not ids or masks."""
    return (name for name, each in batch.items() if each.is_floating_point())
