"""The convolutional encoder and decoder."""

from plait import hookimpl
from plait.interfaces import Part
from plait_conv.convs2s import ConvDecoder, ConvEncoder

__all__ = ["ConvDecoder", "ConvEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [ConvEncoder, ConvDecoder]
