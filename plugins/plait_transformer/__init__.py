"""The Transformer's encoder and decoder."""

from plait import hookimpl
from plait.interfaces import Part
from plait_transformer.transformer import TransformerDecoder, TransformerEncoder

__all__ = ["TransformerDecoder", "TransformerEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [TransformerEncoder, TransformerDecoder]
