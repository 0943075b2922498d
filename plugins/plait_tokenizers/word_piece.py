"""BERT's subwords."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from plait.interfaces import option
from plait_tokenizers.engine import Engine
from plait_tokenizers.learned import UNK, LearnedTokenizer
from plait_tokenizers.merges import candidates
from plait_tokenizers.stretches import Remembering, count_words
from plait_tokenizers.text import pattern
from plait_tokenizers.unspaced import SCRIPTS, SOUTHEAST_ASIAN

MARK = r"\p{P}\p{S}\p{Han}"
"""What is a word by itself. So no word is spelt like a control token, or starts with ##."""
UNSPACED = "".join(script.characters for script in SCRIPTS.values() if not script.spaced)
FULL_WIDTH = r"\u3001-\u303f\u30fb\uff01-\uff65"
INSIDE = "##"


class WordPiece(LearnedTokenizer, name="wordpiece"):
    """WordPiece (Wu et al. 2016), as in BERT: the longest known piece of each word comes first.

    Pieces are learned by merging the commonest pair, and all but a word's first begin with ##.
    Spacing is not kept, and a word with a character outside the vocabulary is [UNK]. Each
    character of Chinese, Thai and the like is a word by itself.
    """

    control = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")

    class Options(LearnedTokenizer.Options):
        vocab_size: int = option(8000, "The most tokens, with the 5 controls.", gt=5)

    options: Options

    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        pieces = _pieces(texts, MARK + SOUTHEAST_ASIAN)
        tokens = list(islice(pieces, self.options.vocab_size - len(self.control)))
        return {"tokens": tokens, "isolated": MARK + SOUTHEAST_ASIAN}

    @property
    def _isolated(self) -> str:
        """The characters that are words by themselves. Plait 0.1 did not save them."""
        return str(self._state.get("isolated", MARK))

    def _extend(self, texts: Iterable[str], most: int) -> dict[str, Any]:
        known = set(self._tokens)
        new = (piece for piece in _pieces(texts, self._isolated) if piece not in known)
        return {"tokens": [*self._state["tokens"], *islice(new, most)]}

    def _prepare(self) -> None:
        self._split = Remembering(Engine(self._splitting()).encode)

    def as_tokenizer_json(self) -> dict[str, Any]:
        return self._splitting() | {
            "added_tokens": self._added_tokens(),
            "normalizer": {"type": "Sequence", "normalizers": self._normalizers()},
            "decoder": {"type": "WordPiece", "prefix": INSIDE, "cleanup": False},
        }

    def _splitting(self) -> dict[str, Any]:
        model = {
            "type": "WordPiece",
            "vocab": {token: index for index, token in enumerate(self._tokens)},
            "unk_token": self.control[UNK],
            "continuing_subword_prefix": INSIDE,
            "max_input_chars_per_word": 100,
        }
        marks = {
            "type": "Split",
            "pattern": {"Regex": f"[{self._isolated}]"},
            "behavior": "Isolated",
        }
        steps = [{"type": "WhitespaceSplit"}, marks | {"invert": False}]
        words = {"type": "Sequence", "pretokenizers": steps}
        return {"version": "1.0", "pre_tokenizer": words, "model": model}

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._split(texts)

    def _spellings(self, text: str) -> Iterator[bytes]:
        words = _word(self._isolated).findall(text)
        for word, ids in zip(words, self._encode(words), strict=True):
            for id_ in ids:
                yield (word if id_ == UNK else self._tokens[id_].removeprefix(INSIDE)).encode()

    def _decode(self, ids: list[int]) -> str:
        text = "".join(f" {self._tokens[each]}" for each in ids)
        text = text.replace(f" {INSIDE}", "").removeprefix(" ")
        if "isolated" not in self._state:
            return text
        unspaced = f"[{UNSPACED}{FULL_WIDTH}]"
        return pattern(rf"(?<={unspaced}\p{{M}}*) (?={unspaced})").sub("", text)


def _word(isolated: str) -> re.Pattern[str]:
    return pattern(rf"[{isolated}]|[^\s{isolated}]+")


def _pieces(texts: Iterable[str], isolated: str) -> Iterator[str]:
    """Each once, the most useful first."""
    counts = count_words(texts, _word(isolated).findall)
    # While pairs merge, a space marks the piece that starts a word.
    words: dict[Sequence[str], int] = {(f" {word[0]}", *word[1:]): n for word, n in counts.items()}
    seen = set()
    for piece in map("".join, candidates(words)):
        if piece not in seen:
            seen.add(piece)
            yield piece[1:] if piece[0] == " " else INSIDE + piece
