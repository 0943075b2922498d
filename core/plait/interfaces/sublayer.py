"""The interfaces of a block's parts: the sequence mixer, the feed-forward network and the norm."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from plait.interfaces.cost import ReportsCost
from plait.interfaces.position import Positions
from plait.interfaces.state import State
from plait.registry.part import Part


@dataclass(frozen=True)
class MixerSite:
    """Describes where a mixer is used.

    Attributes:
        dim: the width of its input.
        causal: whether an output may depend only on the tokens up to its own. It is False only for
            a mixer that is `bidirectional`, in an encoder.
        norm_eps: the stack's `norm_eps`, for any norm inside the mixer.
    """

    dim: int
    causal: bool = True
    norm_eps: float = 1e-5


class Mixer(Part, ReportsCost, nn.Module, kind="mixer"):
    """Mixes information between tokens, in the place of a block's self-attention.

    The block adds the norm, dropout and the residual connection.

    Attributes:
        output_dim: the width of the output. The input's by default.
    """

    bidirectional: ClassVar[bool] = False
    """Set this if the mixer itself reads both ways when `site.causal` is False. Otherwise it is
    always causal, and an encoder sums two copies of it, of which one reads backward."""

    def __init__(self, options: "Mixer.Options", site: MixerSite) -> None:
        super().__init__(options)
        self.site = site
        self.output_dim = site.dim

    @abstractmethod
    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        """Mix the next T tokens x [N, T, dim] into [N, T, output_dim], and advance `state`.

        Mixing a sequence in one call must equal mixing it in several. mask [N, T] is False at
        padding, which is on the right, may fill a row, and must leave that row's state unchanged.
        Keep a recurrent state in `state.per_hypothesis`, which is empty at the first call.
        """


@dataclass(frozen=True)
class FeedForwardSite:
    """A feed-forward network's input width, and the stack's options that are its defaults."""

    dim: int
    activation: str = "relu"
    gated: bool = False
    bias: bool = True


class FeedForward(Part, ReportsCost, nn.Module, kind="feed_forward"):
    """Transforms each token by itself. The block adds the norm, dropout and residual connection.

    Attributes:
        output_dim: the width of the output. The input's by default. With 0, the block has no
            feed-forward sublayer at all.
    """

    default_name = "dense"

    class Options(Part.Options):
        number_option = "hidden_dim"

    def __init__(self, options: Options, site: FeedForwardSite) -> None:
        super().__init__(options)
        self.output_dim = site.dim

    @abstractmethod
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map x [N, T, dim] to [N, T, output_dim]. No output may depend on another token.

        mask [N, T] is False at padding, where any finite output will do.
        """


class Norm(Part, ReportsCost, nn.Module, kind="norm"):
    """Normalises each token's vector by itself. `eps` is the stack's `norm_eps`."""

    class Options(Part.Options):
        dumps_as_name = True

    def __init__(self, options: Options, dim: int, eps: float = 1e-5) -> None:
        super().__init__(options)
        self.dim, self.eps = dim, eps

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Normalise x [..., dim] over its last dimension."""
