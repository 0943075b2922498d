"""Learning-rate schedules."""

import math
from abc import abstractmethod

from plait.interfaces import Schedule, option


class WarmedUp(Schedule):
    class Options(Schedule.Options):
        warmup: float = option(
            0.1, "Rise from 0 over this many updates, or this share of the run if below 1.", ge=0
        )

    options: Options

    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        warmup = self.options.warmup
        peak = max(1, round(warmup * total if warmup < 1 else warmup))
        return step / peak if step <= peak else self.after(step, peak, total, improved)

    @abstractmethod
    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        """The multiplier once the rate has peaked, at update `peak`."""


class Constant(WarmedUp, name="constant"):
    """Warm-up, then no change."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return 1.0


class Linear(WarmedUp, name="linear"):
    """Warm-up, then a straight line that reaches 0 just after the last update."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (total + 1 - step) / (total + 1 - peak)


class Cosine(WarmedUp, name="cosine"):
    """Warm-up, then half a cosine wave that reaches 0 just after the last update."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (1 + math.cos(math.pi * (step - peak) / (total + 1 - peak))) / 2


class InverseSqrt(WarmedUp, name="inverse_sqrt"):
    """Warm-up, then √(warmup / step) (Vaswani et al. 2017)."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return math.sqrt(peak / step)


class Plateau(WarmedUp, name="plateau"):
    """Warm-up, then a cut whenever validation has stopped improving."""

    class Options(WarmedUp.Options):
        factor: float = option(0.5, "What each cut multiplies the rate by.", gt=0, lt=1)
        patience: int = option(1, "Validations in a row with no new best that bring a cut.", ge=1)

    options: Options

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        cuts = stalled = 0
        for better in improved:
            stalled = 0 if better else stalled + 1
            if stalled == self.options.patience:
                cuts, stalled = cuts + 1, 0
        return self.options.factor**cuts


class SlantedTriangular(Schedule, name="slanted_triangular"):
    """A short rise and a long fall, both straight, over a floor (Howard and Ruder 2018).

    factor = (1 + p (ratio - 1)) / ratio, where p goes from 0 to 1 at the cut, and back to 0
    """

    class Options(Schedule.Options):
        cut: float = option(0.1, "The share of the run that the rise takes.", gt=0, lt=1)
        ratio: float = option(32.0, "The peak rate over the lowest.", ge=1)

    options: Options

    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        cut, ratio = max(1, int(total * self.options.cut)), self.options.ratio
        height = step / cut if step <= cut else max(total - step, 0) / max(total - cut, 1)
        return (1 + height * (ratio - 1)) / ratio
