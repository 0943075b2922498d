"""The options that the Transformer's two stacks share."""

from typing import Literal

from plait.interfaces import Attention, Options, PositionalEncoding, option


class TransformerOptions(Options):
    layers: int = option(3, "Number of layers.", ge=1)
    feed_forward: int | None = option(None, "Inner width of a layer. 4 × `dim` if not set.", ge=1)
    activation: Literal["relu", "gelu"] = option("relu", "The feed-forward non-linearity.")
    norm: Literal["pre", "post", "none"] = option(
        "pre", "Layer norm before a sublayer, after its sum, or nowhere."
    )
    residual: bool = option(True, "Add each sublayer's input to its output.")
    self_attention: Attention.Options = option("multi_head", "How tokens read each other.")
    position: PositionalEncoding.Options = option("sinusoidal", "How position is marked.")
