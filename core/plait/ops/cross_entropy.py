"""Cross-entropy with label smoothing, on its own or fused with the output layer."""

from typing import Any

import torch
from torch import Tensor

from plait.ops.hardware import (
    allows_custom_backward,
    is_batched,
    is_under_vmap,
    runs_eagerly_on_cpu,
)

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


def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """`cross_entropy(linear(x, weight, bias), labels, smoothing)`, for x [M, D].

    The logits never exist whole. Each chunk becomes its own gradient in place, and is multiplied
    out while it is still in the cache, so the backward pass has only to scale the results.
    """
    device = x.device.type
    mixed = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if mixed else weight.dtype
    function: Any = _LinearCrossEntropy
    with torch.autocast(device, enabled=False):
        loss, plain = function.apply(x, weight, bias, *split_ignored(labels), smoothing, dtype)
    return loss, plain


def rows_per_chunk(size: int, device: torch.device) -> int:
    """For a vocabulary of `size`. With much fewer than 256 rows, the products slow down."""
    return max(256, (2**20 if device.type == "cpu" else 2**27) // size)


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        ignored: Tensor | None,
        smoothing: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        given, ctx.smoothing = (x, weight, bias), smoothing
        exact = torch.promote_types(dtype, torch.float32)
        of_x = torch.empty_like(x)
        of_weight = torch.zeros_like(weight, dtype=exact) if ctx.needs_input_grad[1] else None
        of_bias = None if bias is None else torch.zeros_like(bias, dtype=exact)
        losses = x.new_zeros(2, dtype=exact)
        x, weight = x.to(dtype), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        step = rows_per_chunk(len(weight), x.device)
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            chunk = torch.nn.functional.linear(x[rows], weight, bias).to(exact)
            chunk = torch.log_softmax(chunk, 1, out=chunk if chunk.is_cpu else None)
            skipped = None if ignored is None else ignored[rows]
            losses += _become_gradient(chunk, labels[rows], skipped, smoothing)
            if of_bias is not None:
                of_bias += chunk.sum(0)
            chunk = chunk.to(dtype)
            of_x[rows] = chunk @ weight
            if of_weight is not None and dtype == exact:
                of_weight.addmm_(chunk.T, x[rows])
            elif of_weight is not None:
                of_weight += chunk.T @ x[rows]
        ctx.save_for_backward(labels, ignored, *given, of_x, of_weight, of_bias)
        loss, plain = (each.clone() for each in losses)
        ctx.mark_non_differentiable(plain)
        return loss, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        labels, ignored, x, weight, bias, *gradients = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            gradients = _differentiable(x, weight, bias, labels, ignored, ctx.smoothing)
        scaled = (None if each is None else each * scale for each in gradients)
        return *scaled, None, None, None, None


def _become_gradient(
    log_probs: Tensor, labels: Tensor, ignored: Tensor | None, smoothing: float
) -> Tensor:
    """Overwrite log_probs [M, V] with the logits' gradient. Gives the smoothed and plain loss."""
    own = summed(log_probs.gather(1, labels), ignored)
    mean = summed(log_probs, ignored) / log_probs.size(1) if smoothing else own
    gradient = log_probs.exp_()
    if smoothing:
        gradient -= smoothing / gradient.size(1)
    gradient.scatter_add_(1, labels, gradient.new_full(labels.shape, smoothing - 1))
    if ignored is not None:
        gradient.masked_fill_(ignored, 0)
    return -torch.stack([own.lerp(mean, smoothing), own])


def _differentiable(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    ignored: Tensor | None,
    smoothing: float,
) -> list[Tensor | None]:
    """The three gradients again, from whole logits, by operations that autograd follows."""
    x = x.to(weight.dtype)
    gradient = of_logits(torch.nn.functional.linear(x, weight, bias), labels, ignored, smoothing)
    gradient = gradient.to(weight.dtype)
    return [gradient @ weight, gradient.T @ x, None if bias is None else gradient.sum(0)]
