"""A GRU's recurrence with its gradient written out, for training on a CPU.

There torch differentiates each step's dozen operations one by one. Here a step back takes three,
and all that need not wait for the next step is done for the whole sequence at once.
"""

from typing import Any

import torch
from torch import Tensor

from plait.nn import is_batched


def gru_scan(inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Every h [T, N, D], from inputs W x + b [T, N, 3D], the first h [N, D], U and its bias."""
    function: Any = _Scan
    states: Tensor = function.apply(inputs, first, weight, bias)
    return states[1:].clone()  # which the caller may overwrite


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        dim = first.size(1)
        states = first.new_empty(len(inputs) + 1, *first.shape)
        states[0] = first
        gates, candidates = inputs + bias, inputs[..., 2 * dim :].clone()
        gates[..., 2 * dim :] = bias[2 * dim :]  # the reset gate scales this third, and not W x
        steps = (gates, gates[..., : 2 * dim], *gates.chunk(3, -1), candidates, states[1:])
        before, recurrent = first, weight.T
        for whole, both, reset, update, recalled, candidate, after in zip(*steps, strict=True):
            whole.addmm_(before, recurrent)
            both.sigmoid_()
            before = torch.lerp(
                candidate.addcmul_(reset, recalled).tanh_(), before, update, out=after
            )
        ctx.save_for_backward(gates, candidates, states, inputs, first, weight, bias)
        return states

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> Any:
        gates, candidates, states, inputs, first, weight, bias = ctx.saved_tensors
        if torch.is_grad_enabled() or is_batched(given):  # a second derivative, or a Jacobian
            return torch.func.vjp(_plain, inputs, first, weight, bias)[1](given)
        reset, update, recalled = gates.chunk(3, -1)
        # What each pre-activation gets for a unit of gradient on the next h.
        of_candidate = torch.ops.aten.tanh_backward(1 - update, candidates)
        of_reset = torch.ops.aten.sigmoid_backward(of_candidate * recalled, reset)
        of_update = torch.ops.aten.sigmoid_backward(states[:-1] - candidates, update)
        of_gates = torch.stack([of_reset, of_update, of_candidate * reset], dim=2)

        of_states = given.clone(memory_format=torch.contiguous_format)
        steps = zip(of_states[:-1], of_states[1:], of_gates, update, strict=True)
        for before, after, own, kept in reversed(list(steps)):
            before.addcmul_(after, kept).addmm_(own.mul_(after.unsqueeze(1)).flatten(1), weight)

        rows = of_gates.view(-1, len(weight))
        of_weight, of_bias = rows.T @ states[:-1].flatten(0, 1), rows.sum(0)
        torch.mul(of_candidate, of_states[1:], out=of_gates[:, :, 2])  # now the inputs' gradient
        return of_gates.flatten(2), of_states[0], of_weight, of_bias


def _plain(inputs: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    states, identity = [first], torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
    for step in inputs:
        states.append(
            torch.gru_cell(step, states[-1], identity, weight, torch.zeros_like(bias), bias)
        )
    return torch.stack(states)
