"""Tokenizers: subwords, words, characters, or one from a file."""

from plait import hookimpl
from plait.interfaces import Part
from plait_tokenizers.bpe import Bpe
from plait_tokenizers.char import Char
from plait_tokenizers.file import FileTokenizer
from plait_tokenizers.word import Word

__all__ = ["Bpe", "Char", "FileTokenizer", "Word"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bpe, Word, Char, FileTokenizer]
