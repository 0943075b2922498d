"""Tokenizers: subwords, words, characters, or one from a file."""

from plait import hookimpl
from plait.interfaces import Part
from plait_tokenizers.bpe import Bpe

__all__ = ["Bpe"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bpe]
