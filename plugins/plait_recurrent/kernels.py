"""torch's recurrent layers, with faster ways through a single token and through a GRU on a CPU.

Each fast path is inside `forward`, so hooks, pruning and wrappers work as on any module.
They expect what a `Cell` builds: one layer in one direction, with biases and the batch first.
"""

from typing import Any

import torch
from torch import Tensor, nn

from plait.nn import allows_custom_backward
from plait_recurrent.gru_scan import gru_scan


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
