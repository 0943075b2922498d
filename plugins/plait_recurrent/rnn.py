"""The simple recurrent network (Elman 1990)."""

from plait_recurrent import kernels
from plait_recurrent.cell import Cell
from plait_recurrent.decoder import RecurrentDecoder
from plait_recurrent.encoder import RecurrentEncoder


class RnnCell(Cell):
    """h′ = tanh(W x + U h + b)"""

    fused = kernels.RNN


class RnnEncoder(RecurrentEncoder, name="rnn"):
    """Simple recurrent layers, in one direction or both (Elman 1990)."""

    cell = RnnCell


class RnnDecoder(RecurrentDecoder, name="rnn"):
    """Simple recurrent layers (Elman 1990), with attention to any source."""

    cell = RnnCell
