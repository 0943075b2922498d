"""Decoding strategies: greedy decoding, beam search and sampling."""

from plait import hookimpl
from plait.interfaces import Part
from plait_search.beam import Beam
from plait_search.sampling import Greedy, Sample

__all__ = ["Beam", "Greedy", "Sample"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Greedy, Beam, Sample]
