"""The loss of an output layer over a vocabulary."""

import torch
from torch import Tensor, nn

from plait.ops.cross_entropy import cross_entropy
from plait.ops.deferred import PendingLinear, call_deferring_linear
from plait.ops.linear_loss import linear_cross_entropy


def head_loss(
    head: nn.Module, states: Tensor, labels: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """`cross_entropy(head(states), labels, smoothing)`, for states [M, D] and labels [M].

    The head is called once, as any module is. If its last operation is a linear layer, as in a head
    from `Model.token_head`, that layer is fused with the loss, which takes less time and far less
    memory.
    """
    device = states.device.type
    fusable = device in ("cpu", "cuda") and not _scales_loss(device)
    logits = call_deferring_linear(head, states) if fusable else head(states)
    if isinstance(logits, PendingLinear):
        return linear_cross_entropy(*logits, labels, smoothing)
    return cross_entropy(logits, labels, smoothing)


def sampled_logits(head: nn.Module, states: Tensor, tokens: Tensor, offsets: Tensor) -> Tensor:
    """`head(states)[:, tokens] + offsets`, for states [M, D], and tokens and offsets [S].

    In training, a head whose last operation is a linear layer computes those columns alone.
    """
    logits = call_deferring_linear(head, states)
    if not isinstance(logits, PendingLinear):
        return logits.index_select(1, tokens) + offsets
    bias = offsets if logits.bias is None else logits.bias.index_select(0, tokens) + offsets
    return nn.functional.linear(logits.input, logits.weight.index_select(0, tokens), bias)


def _scales_loss(device: str) -> bool:
    """The fused gradients are made before the scale is known, so fp16 could not hold them."""
    return torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16
