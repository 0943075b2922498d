"""The options that the two convolutional stacks share."""

from plait.interfaces import Options, PositionalEncoding, option


class ConvOptions(Options):
    layers: int = option(3, "Number of layers.", ge=1)
    window: int = option(3, "How many tokens a convolution spans: its kernel's width.", ge=1)
    position: PositionalEncoding.Options = option("learned", "How position is marked.")
