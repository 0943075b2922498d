"""An LSTM with a wide memory and a narrow state (Sak et al. 2014)."""

import warnings
from typing import Any

from torch import nn

from plait.interfaces import option
from plait_recurrent.decoder import RecurrentDecoder
from plait_recurrent.lstm import LstmCell


class ProjectedCell(LstmCell):
    def __init__(self, input_dim: int, dim: int, weight_dropout: float, expansion: int) -> None:
        self.vectors = 1 + expansion
        super().__init__(input_dim, dim, weight_dropout)
        nn.init.xavier_uniform_(self.weights[4], gain=2)

    def new_kernel(self, input_dim: int) -> nn.RNNBase:
        cells = (self.vectors - 1) * self.dim
        return nn.LSTM(input_dim, cells, batch_first=True, proj_size=self.dim)

    def run_kernel(self, *inputs: object) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")
            return super().run_kernel(*inputs)


class ProjectedLstmDecoder(RecurrentDecoder, name="projected_lstm"):
    """An LSTM whose many cells are projected to a narrow state, as in ELMo (Sak et al. 2014).

    h′ = P (o ⊙ tanh(c′)), and all else as in `lstm`
    """

    class Options(RecurrentDecoder.Options):
        expansion: int = option(4, "Cells for each of the `dim` units. ELMo has 8.", ge=2)

    options: Options

    @property
    def carried(self) -> int:
        return 1 + self.options.expansion

    def new_cell(self, input_dim: int) -> ProjectedCell:
        options = self.options
        return ProjectedCell(input_dim, self.dim, options.weight_dropout, options.expansion)
