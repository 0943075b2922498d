"""The generated corpus, as a format."""

import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from plait.interfaces import Format, Row, option
from plait_recipes.quickstart.grammar import Grammar
from plait_recipes.quickstart.lexicon import Phrase

FIELDS = ("source", "target")
FIRST = Phrase("I love you.", "我爱你。")
PATIENCE = 100_000


def split_of(english: str) -> str:
    """The one split that may hold a sentence, whatever the seed and the size."""
    if english == FIRST.en:
        return "train"
    return {0: "valid", 1: "test"}.get(zlib.crc32(english.encode()) % 10, "train")


class Quickstart(Format, name="quickstart"):
    """English-to-Chinese pairs generated from a small grammar, with no files and no network.

    Common sentences recur in `train`, as in real text. In `valid` and `test`, all are different.
    """

    class Options(Format.Options):
        split: Literal["train", "valid", "test"] = option("train", "No sentence is in two splits.")
        size: int = option(12_000, "How many pairs.", ge=1)
        seed: int = option(0, "Another seed gives other sentences.", ge=0)
        min_words: int = option(3, "The shortest English sentence.", ge=3, le=40)
        max_words: int = option(40, "The longest English sentence.", ge=3, le=40)

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.min_words > options.max_words:
            raise options.refuse("min_words", f"is above max_words, {options.max_words}. Lower it.")
        if missing := [field for field in fields if field not in FIELDS]:
            raise options.refuse(
                None,
                f"the quickstart corpus has a source and a target, but no {missing[0]}. "
                "Use it for translation, or choose other data.",
            )

    def read(self) -> Iterator[Row]:
        for pair in islice(self._pairs(), self.options.size):
            row = {"source": pair.en, "target": pair.zh}
            yield {field: row[field] for field in self.fields}

    def _pairs(self) -> Iterator[Phrase]:
        options = self.options
        grammar = Grammar(f"{options.split} {options.seed}")
        lengths = range(options.min_words, options.max_words + 1)
        held_out: set[str] = set()
        misses = 0
        for pair in chain([FIRST], iter(grammar.sentence, None)):
            fits = split_of(pair.en) == options.split and len(pair.en.split()) in lengths
            if fits and pair.en not in held_out:
                misses = 0
                if options.split != "train":
                    held_out.add(pair.en)
                yield pair
            elif (misses := misses + 1) == PATIENCE:
                raise options.refuse(
                    "size",
                    f"the grammar has too few {options.split} sentences of {options.min_words} to "
                    f"{options.max_words} words. Lower it, or allow other lengths.",
                )
