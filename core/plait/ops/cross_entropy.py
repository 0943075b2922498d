"""Cross-entropy with label smoothing, in few passes over the logits."""

from typing import Any

import torch
from torch import Tensor

from plait.ops.autograd import allows_custom_backward, is_batched, is_under_vmap
from plait.ops.hardware import runs_eagerly_on_cpu

IGNORE_INDEX = -100


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
    """For logits [M, V] and labels [M]: the summed loss, and the summed plain -log p(label).

    The loss equals `torch.nn.functional.cross_entropy`'s, and so leaves out the rows whose label is
    -100. Only the loss has a gradient.
    """
    if not allows_custom_backward():
        loss, plain = _losses(logits, *split_ignored(labels), smoothing)
        return loss, plain.detach()
    function: Any = _CrossEntropy
    loss, plain = function.apply(logits, *split_ignored(labels), smoothing)
    return loss, plain


def split_ignored(labels: Tensor) -> tuple[Tensor, Tensor | None]:
    """Labels [M, 1] that are all valid indices, and a mask [M, 1] of the rows to ignore.

    The mask is None if no row is ignored and it is cheap to tell. A GPU would have to stall.
    """
    labels = labels.unsqueeze(1)
    ignored = labels == IGNORE_INDEX
    if runs_eagerly_on_cpu(labels) and not is_under_vmap() and not ignored.any():
        return labels, None
    return labels.masked_fill(ignored, 0), ignored


def summed(values: Tensor, ignored: Tensor | None) -> Tensor:
    """The sum of values [M, K], without the ignored rows."""
    if ignored is None:
        return values.sum()
    return values.sum(1, keepdim=True).masked_fill(ignored, 0).sum()


def _losses(
    logits: Tensor, labels: Tensor, ignored: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    plain = -summed(log_probs.gather(1, labels), ignored)
    loss = (1 - smoothing) * plain
    if smoothing:
        loss = loss - smoothing * summed(log_probs, ignored) / logits.size(1)
    return loss, plain


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, ignored: Tensor | None, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        loss, plain = _losses(logits, labels, ignored, smoothing)
        ctx.save_for_backward(logits, labels, ignored)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(plain)
        return loss, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        logits, labels, ignored = ctx.saved_tensors
        gradient = of_logits(logits, labels, ignored, ctx.smoothing)
        # Batched gradients, as in a vectorised Jacobian, cannot be scaled in place.
        return gradient * scale if is_batched(scale) else gradient.mul_(scale), None, None, None


def of_logits(logits: Tensor, labels: Tensor, ignored: Tensor | None, smoothing: float) -> Tensor:
    """The summed loss's gradient, for what `split_ignored` gives."""
    exact = torch.promote_types(logits.dtype, torch.float32)
    gradient = logits.softmax(-1, dtype=exact) - smoothing / logits.size(1)
    gradient.scatter_add_(1, labels, gradient.new_full(labels.shape, smoothing - 1))
    return gradient if ignored is None else gradient.masked_fill_(ignored, 0)
