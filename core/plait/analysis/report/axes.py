"""Scales with round ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """From `low` to `high`, with a label at each of `ticks`."""

    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def share(self, value: float) -> float:
        """Where `value` lies, from 0 to 1."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear(values: Sequence[float], *, whole: bool = False, most: int = 5) -> Axis:
    """An axis that ends on ticks. With `whole`, they are integers."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-12):
        margin = abs(low) / 10 or 1
        low, high = low - margin * (low != 0), high + margin
    slack = (high - low) * 1e-9  # a perfect BLEU is a hair over 100
    low, high = low + slack, high - slack
    least = max((high - low) / most, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= least)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], {tick: short(tick) for tick in ticks})


def fitting(values: Sequence[float]) -> Axis:
    """Logarithmic if the values are positive and far apart, and otherwise linear."""
    low, high = min(values), max(values)
    if low <= 0 or high / low < 30:
        return linear(values)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [10.0**power for power in powers]
    return Axis(ticks[0], ticks[-1], {t: short(t) for t in ticks[:: len(ticks) // 7 + 1]}, log=True)


def short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e10:
            return f"{value / size:g}{suffix}"
    return f"{value:g}".replace("e-0", "e-")
