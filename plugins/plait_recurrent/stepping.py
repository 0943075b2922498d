"""A loop over tokens, for decoders that feed something back from one to the next."""

from collections.abc import Callable

import torch
from torch import Tensor


def token_by_token(step: Callable[..., list[Tensor]], *inputs: Tensor) -> list[Tensor]:
    """Call `step` on each token [N, 1, ...] of the inputs [N, T, ...], and join what it returns."""
    # Indexing would give each token a gradient as large as the sentence; `split` does not.
    tokens = zip(*(each.split(1, dim=1) for each in inputs), strict=True)
    results = [step(*token) for token in tokens]
    return [torch.cat(pieces, dim=1) for pieces in zip(*results, strict=True)]
