"""What the tokenizers that look for words have in common."""

from collections.abc import Iterable
from typing import Any

from plait_tokenizers.counted import CountedTokenizer
from plait_tokenizers.unspaced import Units, find_unsegmented


class SegmentingTokenizer(CountedTokenizer):
    """Learns which scripts the corpus writes without spaces, and splits those into characters.

    The answer is saved as `unsegmented`. A tokenizer that Plait 0.1 saved has no such entry, and
    goes on splitting text by the rules that it was trained with.
    """

    @property
    def _min_share(self) -> float:
        """The share of the corpus that a script needs before it is split into characters."""
        return 0.0

    def splitting_rules(self) -> dict[str, Any]:
        """What another program needs, beside the options, to split text in the same way."""
        return {"unspaced": {script.unit: script.word_length for script in self._units.scripts}}

    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        scripts, texts = find_unsegmented(texts, self._min_share)
        self._set_rules(scripts)
        return super()._learn(texts) | {"unsegmented": scripts}

    def _prepare(self) -> None:
        super()._prepare()
        self._set_rules(self._state.get("unsegmented"))

    def _set_rules(self, unsegmented: list[str] | None) -> None:
        self._units = Units(unsegmented or [])
        self._legacy = unsegmented is None
