"""The forms that data takes on its way to a model."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

Row = dict[str, str]
"""One record as read from a file, by the task's field names."""

Example = dict[str, list[int]]
"""One record as token ids, by name. An encoder reads `source` and a decoder `target`."""

Batch = dict[str, Tensor]
"""Examples padded with 0 on the right: each name's ids [B, T], and `name.mask` [B, T]."""


def collate(columns: Mapping[str, Sequence[Sequence[int]]]) -> Batch:
    """Pad each name's sequences to the longest of them, and to at least one token."""
    batch = {}
    for name, sequences in columns.items():
        lengths = np.array([len(sequence) for sequence in sequences])
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids = np.zeros(mask.shape, dtype=np.int64)
        ids[mask] = np.concatenate(sequences)
        batch[name], batch[f"{name}.mask"] = torch.from_numpy(ids), torch.from_numpy(mask)
    return batch
