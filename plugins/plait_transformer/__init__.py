"""The Transformer's encoder and decoder."""

from plait import hookimpl
from plait.interfaces import Part
from plait_transformer.decoder import TransformerDecoder
from plait_transformer.encoder import TransformerEncoder

__all__ = ["TransformerDecoder", "TransformerEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [TransformerEncoder, TransformerDecoder]
