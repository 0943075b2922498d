"""The options that the Transformer's two stacks share."""

from typing import Literal

from plait.interfaces import Attention, Options, PositionalEncoding, option


class TransformerOptions(Options):
    layers: int = option(3, "Number of layers.", ge=1)
    feed_forward: int | None = option(None, "Inner width of a layer. 4 × `dim` if not set.", ge=1)
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = option(
        "relu", "The feed-forward non-linearity. gelu_tanh is GPT-2's approximation."
    )
    gated: bool = option(False, "Multiply the activations by a second projection (GEGLU, SwiGLU).")
    bias: bool = option(True, "Give the feed-forward layers biases.")
    norm: Literal["pre", "post", "none"] = option(
        "pre", "Layer norm before a sublayer, after its sum, or nowhere."
    )
    norm_type: Literal["layer", "rms"] = option("layer", "rms only rescales, as in T5.")
    norm_eps: float = option(1e-5, "What a norm adds to the variance.", gt=0)
    input_norm: bool = option(False, "Normalise the input once it has its positions, as in BERT.")
    residual: bool = option(True, "Add each sublayer's input to its output.")
    self_attention: Attention.Options = option("multi_head", "How tokens read each other.")
    position: PositionalEncoding.Options = option("sinusoidal", "How position is marked.")
