"""torch's recurrent layers, with fast paths for a single token and for training a GRU on a CPU.

Each fast path is inside `forward`, so hooks, pruning and wrappers work as on any module. They
expect what a `Cell` builds: one layer in one direction, with biases and `batch_first=True`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from plait.nn import allows_custom_backward, is_batched


class RNN(nn.RNN):
    def forward(self, input: Any, hx: Any = None) -> Any:
        if not _is_one_token(input, hx):
            return super().forward(input, hx)
        hidden = torch.rnn_tanh_cell(input.squeeze(1), hx.squeeze(0), *_weights(self))
        return hidden.unsqueeze(1), hidden.unsqueeze(0)


class GRU(nn.GRU):
    def forward(self, input: Any, hx: Any = None) -> Any:
        if _is_one_token(input, hx):
            hidden = torch.gru_cell(input.squeeze(1), hx.squeeze(0), *_weights(self))
            return hidden.unsqueeze(1), hidden.unsqueeze(0)
        if not (_is_batch(input, hx) and input.is_cpu and allows_custom_backward()):
            return super().forward(input, hx)
        of_input, of_state, input_bias, state_bias = _weights(self)
        inputs = nn.functional.linear(input.transpose(0, 1).contiguous(), of_input, input_bias)
        states = gru_scan(inputs, hx.squeeze(0), of_state, state_bias)
        return states.transpose(0, 1), states[-1:]


class LSTM(nn.LSTM):
    def forward(self, input: Any, hx: Any = None) -> Any:
        if not _is_one_token(input, hx):
            return super().forward(input, hx)
        before = [each.squeeze(0) for each in hx]
        hidden, cell = torch.lstm_cell(input.squeeze(1), before, *_weights(self))
        return hidden.unsqueeze(1), (hidden.unsqueeze(0), cell.unsqueeze(0))


def _is_batch(input: object, hx: object) -> bool:
    return isinstance(input, Tensor) and input.dim() == 3 and hx is not None


def _is_one_token(input: Any, hx: object) -> bool:
    return _is_batch(input, hx) and input.size(1) == 1


def _weights(layer: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0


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
