"""Chinese words."""

import logging
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

from plait import PlaitError
from plait_tokenizers.counted import CountedTokenizer
from plait_tokenizers.text import pattern


class Jieba(CountedTokenizer, name="jieba"):
    """Chinese words, as the jieba library segments them. It needs plait-nlp[chinese]."""

    def _split(self, text: str) -> Iterable[str]:
        return [word for word in _segmenter().cut(text) if word.strip()]

    def _decode(self, ids: list[int]) -> str:
        """A space stays only between the words of scripts that use one."""
        text = " ".join(self._tokens[each] for each in ids)
        return pattern(r"(?<![^\W\p{Han}]) | (?![^\W\p{Han}])").sub("", text)


@cache
def _segmenter() -> Any:
    """One of our own, which words that the program adds to jieba's shared one do not change."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about its own source
            import jieba
    except ImportError as error:
        raise PlaitError(
            "the tokenizer jieba needs its library. Run: pip install 'plait-nlp[chinese]'"
        ) from error
    jieba.setLogLevel(logging.WARNING)
    return jieba.Tokenizer()
