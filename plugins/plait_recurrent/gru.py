"""The gated recurrent unit (Cho et al. 2014)."""

from plait_recurrent import kernels
from plait_recurrent.cell import Cell
from plait_recurrent.decoder import RecurrentDecoder
from plait_recurrent.encoder import RecurrentEncoder


class GruCell(Cell):
    """r, z = σ(W x + U h + b);  n = tanh(Wₙ x + bₙ + r ⊙ (Uₙ h + cₙ));  h′ = z ⊙ h + (1 − z) ⊙ n

    As in every fused kernel, the reset gate r acts after the product with Uₙ, not before it.
    """

    fused = kernels.GRU


class GruEncoder(RecurrentEncoder, name="gru"):
    """Gated recurrent units, in one direction or both (Cho et al. 2014)."""

    cell = GruCell


class GruDecoder(RecurrentDecoder, name="gru"):
    """Gated recurrent units (Cho et al. 2014), with attention to any source."""

    cell = GruCell
