"""BLEU (Papineni et al. 2002)."""

import re
from collections.abc import Sequence
from typing import Any

from plait import notice
from plait.interfaces import option
from plait_metrics.base import SacreMetric

CHINESE = re.compile(
    r"(zh[ost]?|ch[ist]|cmn|yue|cn|chinese|mandarin|中文)([-_ ].*)?", re.IGNORECASE
)
HAN = re.compile("[\u3400-\u9fff]")
UNSPACED = re.compile("[\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")
"""Kana, Thai, Lao, Tibetan, Burmese and Khmer, which put no spaces between words either."""


class Bleu(SacreMetric, name="bleu"):
    """Corpus BLEU as sacrebleu computes it (Papineni et al. 2002; Post 2018), from 0 to 100."""

    class Options(SacreMetric.Options):
        lowercase: bool = option(False, "Ignore case.")
        tokenize: str | None = option(
            None,
            "13a, intl, zh, char or none. If not set: by the language and its script.",
            pattern="^(13a|intl|zh|char|none)$",
        )

    options: Options

    def create(self, references: Sequence[str]) -> Any:
        from sacrebleu.metrics.bleu import BLEU

        tokenize = self.options.tokenize or self._tokenizer("".join(references))
        return BLEU(lowercase=self.options.lowercase, tokenize=tokenize, force=True)

    def _tokenizer(self, text: str) -> str:
        """By the language's code, however it is spelt, or else by the script of the references."""
        if self.language and CHINESE.fullmatch(self.language.strip()):
            return "zh"
        if len(UNSPACED.findall(text)) > 0.1 * len(text):
            return "char"
        if len(HAN.findall(text)) <= 0.3 * len(text):
            return "13a"
        if self.language:
            notice(f"The references look Chinese, not {self.language!r}; BLEU tokenises as zh.")
        return "zh"
