"""BLEU (Papineni et al. 2002)."""

import re
from collections.abc import Sequence
from typing import Any

from plait import notice
from plait.interfaces import option
from plait_metrics.base import SacreMetric

CHINESE = {
    "zh",
    "zho",
    "chi",
    "cmn",
    "yue",
    "cn",
    "zhs",
    "zht",
    "chs",
    "cht",
    "chinese",
    "mandarin",
    "中文",
}
HAN, KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")


class Bleu(SacreMetric, name="bleu"):
    """Corpus BLEU as sacrebleu computes it (Papineni et al. 2002; Post 2018), from 0 to 100."""

    class Options(SacreMetric.Options):
        lowercase: bool = option(False, "Ignore case.")
        tokenize: str | None = option(
            None,
            "13a, intl, zh, char or none. If not set: zh for Chinese, and 13a otherwise.",
            pattern="^(13a|intl|zh|char|none)$",
        )

    options: Options

    def create(self, references: Sequence[str]) -> Any:
        from sacrebleu.metrics.bleu import BLEU

        tokenize = self.options.tokenize or ("zh" if self._is_chinese(references) else "13a")
        return BLEU(lowercase=self.options.lowercase, tokenize=tokenize, force=True)

    def _is_chinese(self, references: Sequence[str]) -> bool:
        """By the language's code, however it is spelt, or else by the script of the references."""
        if self.language and re.split(r"[-_ ]", self.language.strip().lower())[0] in CHINESE:
            return True
        text = "".join(references)
        han, kana = len(HAN.findall(text)), len(KANA.findall(text))
        looks_chinese = han > 0.3 * len(text) and kana < 0.05 * han
        if looks_chinese and self.language:
            notice(
                f"The references are Chinese, not {self.language!r}; BLEU uses the zh tokenizer."
            )
        return looks_chinese
