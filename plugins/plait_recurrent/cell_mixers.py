"""The GRU and the LSTM as mixers of a Transformer's block."""

from typing import ClassVar

from torch import Tensor

from plait.interfaces import Mixer, MixerSite, Positions, State, option
from plait_recurrent.cells import Cell, GruCell, LstmCell


class CellMixer(Mixer):
    """One layer of a recurrent stack."""

    cell_class: ClassVar[type[Cell]]

    class Options(Mixer.Options):
        hidden_dim: int | None = option(None, "The hidden state's width. Defaults to `dim`.", ge=1)
        weight_dropout: float = option(
            0.0, "DropConnect on the hidden-to-hidden weights, drawn once per batch.", ge=0, lt=1
        )

    def __init__(self, options: Options, site: MixerSite) -> None:
        super().__init__(options, site)
        self.output_dim = options.hidden_dim or site.dim
        self.cell = self.cell_class(site.dim, self.output_dim, options.weight_dropout)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        hidden: Tensor = self.cell(x, mask, state)
        return hidden


class GruMixer(CellMixer, name="gru"):
    """A gated recurrent unit (Cho et al. 2014), as in the `gru` stacks."""

    cell_class = GruCell


class LstmMixer(CellMixer, name="lstm"):
    """A long short-term memory (Hochreiter and Schmidhuber 1997), as in the `lstm` stacks."""

    cell_class = LstmCell
