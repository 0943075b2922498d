"""Subwords by byte-pair encoding."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from plait.interfaces import option
from plait_tokenizers.engine import Engine, added_token
from plait_tokenizers.learned import CONTROL, LearnedTokenizer
from plait_tokenizers.merges import learn_merges
from plait_tokenizers.text import UNSPACED, pattern

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
FIXED = len(CONTROL) + len(BYTES)

# No merge crosses these words. Since letters and punctuation never share one, no learned token can
# be spelt like a control token or a byte.
WORD = r" ?[\p{L}\p{M}]+| ?\p{N}+| ?[^\s\p{L}\p{M}\p{N}]+|\s+(?!\S)|\s+"
LONGEST_WORD = 64


class Bpe(LearnedTokenizer, name="bpe"):
    """Byte-pair encoding (Sennrich et al., 2016): merge the commonest pair of symbols, repeatedly.

    Symbols start as characters, and a word keeps the space before it. A character outside the
    vocabulary is spelt in UTF-8 bytes, so every text decodes back exactly.
    """

    class Options(LearnedTokenizer.Options):
        vocab_size: int = option(8000, "The most tokens, with the 4 controls and the 256 bytes.")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.vocab_size < FIXED:
            raise options.refuse(
                "vocab_size",
                f"{options.vocab_size} is too small: the control tokens and the bytes that spell "
                f"rare characters take {FIXED}. Raise it, or use the `char` tokenizer.",
            )

    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        words: Counter[str] = Counter()
        for text in texts:
            words.update(pattern(WORD).findall(_spaced(text)))
        tokens = dict.fromkeys(BYTES)
        merges = []
        for symbols in _candidates(words):
            if len(CONTROL) + len(tokens) == self.options.vocab_size:
                break
            tokens["".join(symbols)] = None
            if len(symbols) == 2:
                merges.append(symbols)
        return {"tokens": list(tokens), "merges": list(dict.fromkeys(merges))}

    def _prepare(self) -> None:
        self._bytes = [token.encode() for token in self._tokens]
        self._bytes[len(CONTROL) : FIXED] = [bytes([byte]) for byte in range(len(BYTES))]
        self._engine = Engine(self._splitting())

    def as_tokenizer_json(self) -> dict[str, Any]:
        form, unspaced = self.options.normalize, {"Regex": rf"\A (?=[{UNSPACED}])"}
        normalizers = [
            *([] if form == "none" else [{"type": form.upper()}]),
            *([{"type": "Lowercase"}] if self.options.lowercase else []),
            {"type": "Prepend", "prepend": " "},
            {"type": "Replace", "pattern": unspaced, "content": ""},
        ]
        strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        decoders = [{"type": "ByteFallback"}, {"type": "Fuse"}, strip]
        return self._splitting() | {
            "added_tokens": [
                added_token(id_, self._tokens[id_]) for id_ in sorted(self.vocabulary.control)
            ],
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }

    def _splitting(self) -> dict[str, Any]:
        model = {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(self._tokens)},
            "merges": self._state["merges"],
            "byte_fallback": True,
        }
        split = {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Isolated"}
        return {"version": "1.0", "pre_tokenizer": split | {"invert": False}, "model": model}

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._engine.encode([_spaced(text) for text in texts])

    def _spellings(self, text: str) -> Iterable[bytes]:
        spellings = [self._bytes[each] for each in self._encode([text])[0]]
        if _spaced(text) != text:
            spellings[0] = spellings[0][1:]
        return spellings

    def _decode(self, ids: list[int]) -> str:
        text = b"".join(self._bytes[each] for each in ids).decode(errors="replace")
        return text.removeprefix(" ")


def _spaced(text: str) -> str:
    """Put a space before the first word, as before any other, if its script uses spaces."""
    return " " + text if pattern(f"[^{UNSPACED}]").match(text) else text


def _candidates(words: Counter[str]) -> Iterator[tuple[str, ...]]:
    """Characters and merges together, those that shorten the corpus most first.

    So thousands of rare Chinese characters cannot crowd out common words. A character is worth at
    least its count, which no pair that holds it exceeds, and thus comes before its merges.
    """
    worth: Counter[str] = Counter()
    shortened: Counter[str] = Counter()
    for word, count in words.items():
        # A merge takes time in proportion to a word's length, and a gene or a blob has no limit.
        for start in range(0, len(word), LONGEST_WORD):
            shortened[word[start : start + LONGEST_WORD]] += count
        for character in word:
            worth[character] += count
    characters: list[tuple[int, tuple[str, ...]]] = sorted(
        ((count * max(len(each.encode()) - 1, 1), (each,)) for each, count in worth.items()),
        reverse=True,
    )
    for _, symbols in heapq.merge(characters, learn_merges(shortened), key=lambda item: -item[0]):
        yield symbols
