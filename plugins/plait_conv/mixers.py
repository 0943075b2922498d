"""Gated convolutions as mixers of a Transformer's block."""

import torch
from torch import Tensor, nn

from plait.interfaces import Mixer, MixerSite, Positions, State, option
from plait.nn import Linear, causal_windows, centred_windows
from plait_conv.convs2s import GatedConvolution


class WindowMixer(Mixer):
    """A mixer whose window ends at each token in a decoder, and is centred on it in an encoder."""

    bidirectional = True

    class Options(Mixer.Options):
        window: int = option(3, "The kernel size, in tokens.", ge=1)

    options: Options

    def windows(self, x: Tensor, mask: Tensor, state: State) -> Tensor:
        """Concatenate the window of each token of x [N, T, D], giving [N, T, window · D]."""
        if self.site.causal:
            return causal_windows(x, mask, self.options.window, state)
        return centred_windows(x, mask, self.options.window)


class ConvMixer(WindowMixer, name="conv"):
    """A gated convolution (Dauphin et al. 2017), as in the `conv` stacks.

    [a; b] = convolution(x);  y = a ⊙ σ(b)
    """

    def __init__(self, options: WindowMixer.Options, site: MixerSite) -> None:
        super().__init__(options, site)
        self.convolution = GatedConvolution(site.dim, options.window, dropout=0)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        mixed: Tensor = self.convolution(self.windows(x, mask, state))
        return mixed


class ShortConv(WindowMixer, name="short_conv"):
    """A short depthwise convolution between two gates, as in H3 (Fu et al. 2023) and LFM2.

    [b; c; v] = x W;  y = (c ⊙ convolution(b ⊙ v)) Wₒ

    Attributes:
        kernel: the weights [window, dim] of each channel's convolution, earliest token first.
    """

    def __init__(self, options: WindowMixer.Options, site: MixerSite) -> None:
        super().__init__(options, site)
        self.input = Linear(site.dim, 3 * site.dim, bias=False)
        self.kernel = nn.Parameter(torch.empty(options.window, site.dim))
        self.output = Linear(site.dim, site.dim, bias=False)
        nn.init.uniform_(self.kernel, -(options.window**-0.5), options.window**-0.5)
        for linear in (self.input, self.output):
            nn.init.xavier_uniform_(linear.weight)

    def forward(self, x: Tensor, mask: Tensor, positions: Positions, state: State) -> Tensor:
        input_gate, output_gate, values = self.input(x).chunk(3, dim=-1)
        windows = self.windows(input_gate * values, mask, state).unflatten(-1, self.kernel.shape)
        mixed: Tensor = self.output(output_gate * (windows * self.kernel).sum(-2))
        return mixed
