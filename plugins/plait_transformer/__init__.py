"""The Transformer's encoder and decoder, with their feed-forward networks and norms."""

from plait import hookimpl
from plait.interfaces import Part
from plait_transformer.encoder_decoder import EncoderDecoder
from plait_transformer.feed_forward import Dense, NoFeedForward
from plait_transformer.moe import MixtureOfExperts
from plait_transformer.norms import LayerNorm, RmsNorm
from plait_transformer.transformer import TransformerDecoder, TransformerEncoder

__all__ = [
    "Dense",
    "EncoderDecoder",
    "LayerNorm",
    "MixtureOfExperts",
    "NoFeedForward",
    "RmsNorm",
    "TransformerDecoder",
    "TransformerEncoder",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [
        TransformerEncoder,
        TransformerDecoder,
        EncoderDecoder,
        Dense,
        MixtureOfExperts,
        NoFeedForward,
        LayerNorm,
        RmsNorm,
    ]
