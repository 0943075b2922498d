"""Tokenizers: subwords, words, characters, n-grams, and pretrained tokenizers."""

from plait import hookimpl
from plait.interfaces import Part
from plait_tokenizers.ngrams import Ngrams
from plait_tokenizers.pretrained import FileTokenizer
from plait_tokenizers.sentence_piece import SentencePiece
from plait_tokenizers.subwords import Bpe, WordPiece
from plait_tokenizers.words import Char, Jieba, Word

__all__ = ["Bpe", "Char", "FileTokenizer", "Jieba", "Ngrams", "SentencePiece", "Word", "WordPiece"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Bpe, WordPiece, Word, Char, Jieba, Ngrams, FileTokenizer, SentencePiece]
