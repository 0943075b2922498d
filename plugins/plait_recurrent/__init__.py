"""Recurrent encoders and decoders."""

from plait import hookimpl
from plait.interfaces import Part
from plait_recurrent.gru import GruDecoder, GruEncoder
from plait_recurrent.lstm import LstmDecoder, LstmEncoder
from plait_recurrent.rnn import RnnDecoder, RnnEncoder

__all__ = ["GruDecoder", "GruEncoder", "LstmDecoder", "LstmEncoder", "RnnDecoder", "RnnEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [RnnEncoder, GruEncoder, LstmEncoder, RnnDecoder, GruDecoder, LstmDecoder]
