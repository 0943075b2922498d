"""An encoder and a decoder that both read the input, which is how BART classifies a text."""

import torch
from torch import Tensor, nn

from plait.interfaces import Decoder, Encoder, Memory, PositionSite, option
from plait.nn import last_real


class EncoderDecoder(Encoder, name="encoder_decoder"):
    """Encodes a text, then decodes it, and returns the decoder's states (Lewis et al. 2020).

    The decoder's input is shifted right by one position, and starts with the text's last token.
    """

    class Options(Encoder.Options):
        dropout: float = option(0.0, "Dropout on the input. Each stack has its own.", ge=0, lt=1)
        encoder: Encoder.Options = option("transformer", "The stack that reads the text first.")
        decoder: Decoder.Options = option("transformer", "The stack that reads it again.")

    def __init__(self, options: Options, input_dim: int) -> None:
        super().__init__(options, input_dim)
        self.encoder = Encoder.build(options.encoder, self.dim)
        self.decoder = Decoder.build(options.decoder, self.dim, self.encoder.output_dim)
        self.output_dim = self.decoder.output_dim
        self.add_position()

    def position_site(self, module: nn.Module) -> PositionSite:
        # Each inner stack has its own `position`, so this one's can only be added to the input.
        return PositionSite(self.dim)

    @property
    def limit(self) -> int | None:
        limits = self.position.limit, self.encoder.limit, self.decoder.limit
        return min(filter(None, limits), default=None)

    def forward(self, x: Tensor, mask: Tensor) -> Memory:
        x, _ = self.enter(x, mask)
        state = self.decoder.start(self.encoder(x, mask), continues=False)
        shifted = torch.cat([last_real(x, mask).unsqueeze(1), x[:, :-1]], dim=1)
        memory: Memory = self.decoder(shifted, mask, state)
        return memory
