"""The convolutional encoder, decoder and mixers."""

from plait import hookimpl
from plait.interfaces import Part
from plait_conv.convs2s import ConvDecoder, ConvEncoder
from plait_conv.mixers import ConvMixer, ShortConv

__all__ = ["ConvDecoder", "ConvEncoder", "ConvMixer", "ShortConv"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [ConvEncoder, ConvDecoder, ConvMixer, ShortConv]
