"""Long short-term memory (Hochreiter and Schmidhuber 1997)."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from plait_recurrent import kernels
from plait_recurrent.cell import Cell
from plait_recurrent.decoder import RecurrentDecoder
from plait_recurrent.encoder import RecurrentEncoder


class LstmCell(Cell):
    """i, f, o = σ(W x + U h + b);  c′ = f ⊙ c + i ⊙ tanh(Wₙ x + Uₙ h + bₙ);  h′ = o ⊙ tanh(c′)

    The carry is [h; c].
    """

    fused = kernels.LSTM
    vectors = 2

    def __init__(self, input_dim: int, dim: int, weight_dropout: float = 0.0) -> None:
        super().__init__(input_dim, dim, weight_dropout)
        # The forget gate starts open, so that gradients reach far back (Gers et al. 2000).
        nn.init.ones_(self.weights[3].detach().chunk(4)[1])

    def scan(self, x: Tensor, carry: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        first = tuple(each.contiguous() for each in carry[None].tensor_split([self.dim], dim=-1))
        if mask is None or mask.all():
            outputs, last = self.run_kernel(x, first)
        else:  # c is not among the outputs, so the kernel itself must stop at each row's end
            lengths = mask.sum(1).clamp(min=1).cpu()
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            packed, last = self.run_kernel(packed, first)
            outputs, _ = pad_packed_sequence(packed, batch_first=True, total_length=x.size(1))
        return outputs, torch.cat(last, dim=-1).squeeze(0)


class LstmEncoder(RecurrentEncoder, name="lstm"):
    """Long short-term memory, in one direction or both (Hochreiter and Schmidhuber 1997)."""

    cell = LstmCell


class LstmDecoder(RecurrentDecoder, name="lstm"):
    """Long short-term memory (Hochreiter and Schmidhuber 1997), with attention to any source."""

    cell = LstmCell
