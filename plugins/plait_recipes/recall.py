"""A generated test of memory."""

import random
from collections.abc import Iterator

from plait.interfaces import Format, Row, option

KEYS, FILLERS = "ABCDEFGH", "abcdefgh"


class Recall(Format, name="recall"):
    """A capital letter and then many small ones. The target is the capital: one of eight."""

    class Options(Format.Options):
        size: int = option(10_000, "How many pairs.", ge=1)
        seed: int = option(0, "Give each split its own.", ge=0)
        min_lag: int = option(1, "The fewest letters after the capital.", ge=0)
        max_lag: int = option(40, "The most.", ge=0)

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        if options.min_lag > options.max_lag:
            raise options.refuse("min_lag", f"is above `max_lag`, {options.max_lag}. Lower it.")
        if set(fields) != {"source", "target"}:
            raise options.refuse(None, "recall has a source and a target. Use it for translation.")

    def read(self) -> Iterator[Row]:
        chance, lags = (
            random.Random(self.options.seed),
            range(self.options.min_lag, self.options.max_lag + 1),
        )
        for _ in range(self.options.size):
            [key], [lag] = chance.choices(KEYS), chance.choices(lags)
            yield {"source": " ".join([key, *chance.choices(FILLERS, k=lag)]), "target": key}
