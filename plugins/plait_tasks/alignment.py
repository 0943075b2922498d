"""From attention between tokens to links between words."""

from os.path import commonprefix

import torch
from torch import Tensor

from plait.interfaces import Tokenizer

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]+"
"""What stands between spaces, or one character of Chinese or Japanese."""


class Words:
    """The words that token ids spell, for any tokenizer. `original` is the text they came from.

    Attributes:
        words: as `original` spells them, if the tokenizer kept their number.
        shares: [tokens, words]. Each token is divided evenly among the words that it touches.
    """

    def __init__(self, tokenizer: Tokenizer, ids: list[int], original: str = "") -> None:
        import regex  # type: ignore[import-untyped]

        prefixes = tokenizer.decode([ids[:end] for end in range(len(ids) + 1)])
        found = list(regex.finditer(WORD, prefixes[-1]))
        spelt: list[str] = regex.findall(WORD, original)
        self.words = spelt if len(spelt) == len(found) else [word[0] for word in found]

        agreed = [commonprefix([each, prefixes[-1]]) for each in prefixes]  # noqa: RUF071 (text)
        offsets = torch.tensor([len(each) for each in agreed])
        starts = offsets[:-1, None]
        ends = torch.maximum(offsets[1:, None], starts + 1)  # a byte may not finish its character
        spans = torch.tensor([word.span() for word in found]).view(-1, 2)
        touches = (starts < spans[:, 1]) & (ends > spans[:, 0])
        self.shares = touches / touches.sum(1, keepdim=True).clamp(min=1)


def align(source: Words, target: Words, weights: Tensor) -> list[list[int]]:
    """[i, j] for each target word j and the source word i that it attends to most.

    `weights` is [target tokens, source tokens].
    """
    if not source.words:
        return []
    between_words = target.shares.T @ weights @ source.shares
    return [[i, j] for j, i in enumerate(between_words.argmax(1).tolist())]
