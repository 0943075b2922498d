"""Data formats that generate their examples, and so need no files and no network."""

import random
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from plait.interfaces import Format, Row, option
from plait_recipes.grammar import Grammar
from plait_recipes.lexicon import Phrase

RECALL_KEYS, RECALL_FILLERS = "ABCDEFGH", "abcdefgh"
FIELDS = ("source", "target")
FIRST_PAIR = Phrase("I love you.", "我爱你。")
MAX_REJECTIONS = 100_000


def split_of(english: str) -> str:
    """Return the split that a sentence belongs to, whatever the seed and the size."""
    if english == FIRST_PAIR.en:
        return "train"
    return {0: "valid", 1: "test"}.get(zlib.crc32(english.encode()) % 10, "train")


class Quickstart(Format, name="quickstart"):
    """English-to-Chinese pairs generated from a small grammar. It needs no files.

    Common sentences repeat in `train`, as in real text. `valid` and `test` have no duplicates.
    """

    class Options(Format.Options):
        split: Literal["train", "valid", "test"] = option(
            "train", "The split to generate. The splits share no sentence."
        )
        size: int = option(12_000, "The number of pairs to generate.", ge=1)
        seed: int = option(0, "The random seed.", ge=0)
        min_words: int = option(3, "The minimum number of English words.", ge=3, le=40)
        max_words: int = option(40, "The maximum number of English words.", ge=3, le=40)

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.min_words > options.max_words:
            raise options.refuse(
                "min_words", f"must be at most `max_words`, which is {options.max_words}."
            )
        if missing := [field for field in fields if field not in FIELDS]:
            raise options.refuse(
                None,
                f"the quickstart corpus has a source and a target, but no {missing[0]}. "
                "Use it with `task: translate`, or choose other data.",
            )

    def read(self) -> Iterator[Row]:
        for pair in islice(self._pairs(), self.options.size):
            row = {"source": pair.en, "target": pair.zh}
            yield {field: row[field] for field in self.fields}

    def _pairs(self) -> Iterator[Phrase]:
        options = self.options
        grammar = Grammar(f"{options.split} {options.seed}")
        lengths = range(options.min_words, options.max_words + 1)
        seen: set[str] = set()
        rejections = 0
        for pair in chain([FIRST_PAIR], iter(grammar.sentence, None)):
            fits = split_of(pair.en) == options.split and len(pair.en.split()) in lengths
            if fits and pair.en not in seen:
                rejections = 0
                if options.split != "train":
                    seen.add(pair.en)
                yield pair
            elif (rejections := rejections + 1) == MAX_REJECTIONS:
                raise options.refuse(
                    "size",
                    f"the grammar has too few {options.split} sentences of {options.min_words} to "
                    f"{options.max_words} words. Lower `size`, or widen the range of lengths.",
                )


class Recall(Format, name="recall"):
    """A synthetic test of long-range memory.

    The source is one of eight capital letters followed by random lower-case letters, and the
    target is that capital letter.
    """

    class Options(Format.Options):
        size: int = option(10_000, "The number of pairs to generate.", ge=1)
        seed: int = option(0, "The random seed. Use a different one for each split.", ge=0)
        min_lag: int = option(1, "The minimum number of letters after the capital.", ge=0)
        max_lag: int = option(40, "The maximum number of letters after the capital.", ge=0)

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.min_lag > options.max_lag:
            raise options.refuse(
                "min_lag", f"must be at most `max_lag`, which is {options.max_lag}."
            )
        if set(fields) != {"source", "target"}:
            raise options.refuse(
                None,
                "the recall corpus has only a source and a target. Use it with `task: translate`.",
            )

    def read(self) -> Iterator[Row]:
        rng = random.Random(self.options.seed)
        lags = range(self.options.min_lag, self.options.max_lag + 1)
        for _ in range(self.options.size):
            [key], [lag] = rng.choices(RECALL_KEYS), rng.choices(lags)
            yield {"source": " ".join([key, *rng.choices(RECALL_FILLERS, k=lag)]), "target": key}
