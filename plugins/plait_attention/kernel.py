"""What every dot-product attention computes."""

import torch
from torch import Tensor
from torch.nn import functional

from plait.interfaces import KeyValues, Positions
from plait.nn import masked_softmax


def attend(
    queries: Tensor,
    kv: KeyValues,
    mask: Tensor,
    positions: Positions,
    *,
    scale: float,
    weights: bool,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    """softmax(scale · Q Kᵀ + bias) V for queries [N, H, T, K], and the weights if asked for.

    Without the weights, torch's fused kernel does the work.
    """
    mask, bias = mask.unsqueeze(1), positions.bias
    if weights:
        scores = queries @ kv.keys.mT * scale
        shares = masked_softmax(scores if bias is None else scores + bias, mask)
        return functional.dropout(shares, dropout).to(kv.values.dtype) @ kv.values, shares
    if bias is not None:
        mask = torch.where(mask, bias.to(queries.dtype), -torch.inf)
    return functional.scaled_dot_product_attention(queries, *kv, mask, dropout, scale=scale), None
