"""An output layer and its cross-entropy as one operation, a few rows at a time."""

from typing import Any

import torch
from torch import Tensor

from plait.ops.cross_entropy import of_logits, split_ignored, summed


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
