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
        weight_ih, weight_hh, bias_ih, bias_hh = _weights(self)
        inputs = nn.functional.linear(input.transpose(0, 1).contiguous(), weight_ih, bias_ih)
        states = gru_scan(inputs, hx.squeeze(0), weight_hh, bias_hh)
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


def gru_scan(inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return every h [T, N, D], given inputs W x + b [T, N, 3D], the initial h, U and its bias.

    The backward pass is written by hand. On a CPU, torch differentiates each step's dozen
    operations one by one. Here a step takes three, and the rest is computed for the whole sequence
    at once.
    """
    function: Any = _GruScan
    states: Tensor = function.apply(inputs, initial, weight, bias)
    return states[1:].clone()  # cloned, since the caller may overwrite it


class _GruScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        dim = initial.size(1)
        states = initial.new_empty(len(inputs) + 1, *initial.shape)
        states[0] = initial
        gates, candidates = inputs + bias, inputs[..., 2 * dim :].clone()
        gates[..., 2 * dim :] = bias[2 * dim :]  # the reset gate scales this third, and not W x
        steps = (gates, gates[..., : 2 * dim], *gates.chunk(3, -1), candidates, states[1:])
        before, recurrent = initial, weight.T
        for gate, sigmoids, reset, update, hidden_n, candidate, after in zip(*steps, strict=True):
            gate.addmm_(before, recurrent)
            sigmoids.sigmoid_()
            before = torch.lerp(
                candidate.addcmul_(reset, hidden_n).tanh_(), before, update, out=after
            )
        ctx.save_for_backward(gates, candidates, states, inputs, initial, weight, bias)
        return states

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        gates, candidates, states, inputs, initial, weight, bias = ctx.saved_tensors
        if torch.is_grad_enabled() or is_batched(grad_output):  # a second derivative, or a Jacobian
            return torch.func.vjp(_reference_scan, inputs, initial, weight, bias)[1](grad_output)
        reset, update, hidden_n = gates.chunk(3, -1)
        # The derivative of the next h with respect to each pre-activation.
        grad_candidate = torch.ops.aten.tanh_backward(1 - update, candidates)
        grad_reset = torch.ops.aten.sigmoid_backward(grad_candidate * hidden_n, reset)
        grad_update = torch.ops.aten.sigmoid_backward(states[:-1] - candidates, update)
        grad_gates = torch.stack([grad_reset, grad_update, grad_candidate * reset], dim=2)

        grad_states = grad_output.clone(memory_format=torch.contiguous_format)
        steps = zip(grad_states[:-1], grad_states[1:], grad_gates, update, strict=True)
        for before, after, grad_gate, update_gate in reversed(list(steps)):
            before.addcmul_(after, update_gate)
            before.addmm_(grad_gate.mul_(after.unsqueeze(1)).flatten(1), weight)

        rows = grad_gates.view(-1, len(weight))
        grad_weight, grad_bias = rows.T @ states[:-1].flatten(0, 1), rows.sum(0)
        # From here on, grad_gates holds the gradient of the inputs.
        torch.mul(grad_candidate, grad_states[1:], out=grad_gates[:, :, 2])
        return grad_gates.flatten(2), grad_states[0], grad_weight, grad_bias


def _reference_scan(inputs: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    states, identity = [initial], torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
    for step in inputs:
        states.append(
            torch.gru_cell(step, states[-1], identity, weight, torch.zeros_like(bias), bias)
        )
    return torch.stack(states)
