"""Recurrent encoders and decoders."""

from plait import hookimpl
from plait.interfaces import Part
from plait_recurrent.cell_mixers import GruMixer, LstmMixer
from plait_recurrent.decoders import GruDecoder, LstmDecoder, ProjectedLstmDecoder, RnnDecoder
from plait_recurrent.encoders import GruEncoder, LstmEncoder, RnnEncoder, TwoWayEncoder

__all__ = [
    "GruDecoder",
    "GruEncoder",
    "GruMixer",
    "LstmDecoder",
    "LstmEncoder",
    "LstmMixer",
    "ProjectedLstmDecoder",
    "RnnDecoder",
    "RnnEncoder",
    "TwoWayEncoder",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    encoders: list[type[Part]] = [RnnEncoder, GruEncoder, LstmEncoder, TwoWayEncoder]
    return [
        *encoders,
        RnnDecoder,
        GruDecoder,
        LstmDecoder,
        ProjectedLstmDecoder,
        GruMixer,
        LstmMixer,
    ]
