"""Learning-rate schedules."""

import math
from abc import abstractmethod

from plait.interfaces import Schedule, option


class WarmupSchedule(Schedule):
    """The base of schedules that begin with a linear warm-up."""

    class Options(Schedule.Options):
        warmup: float = option(
            0.1, "Warm-up length in updates, or as a fraction of the run if below 1.", ge=0
        )

    options: Options

    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        warmup = self.options.warmup
        peak = max(1, round(warmup * total if warmup < 1 else warmup))
        return step / peak if step <= peak else self.after_warmup(step, peak, total, improved)

    @abstractmethod
    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        """Return the multiplier after the warm-up, which ended at update `peak`."""


class Constant(WarmupSchedule, name="constant"):
    """Warm-up, then a constant learning rate."""

    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return 1.0


class Linear(WarmupSchedule, name="linear"):
    """Warm-up, then linear decay that reaches 0 just after the last update."""

    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (total + 1 - step) / (total + 1 - peak)


class Cosine(WarmupSchedule, name="cosine"):
    """Warm-up, then cosine decay to 0 just after the last update (Loshchilov and Hutter 2017)."""

    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (1 + math.cos(math.pi * (step - peak) / (total + 1 - peak))) / 2


class InverseSqrt(WarmupSchedule, name="inverse_sqrt"):
    """Warm-up, then √(warmup / step) (Vaswani et al. 2017)."""

    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return math.sqrt(peak / step)


class Plateau(WarmupSchedule, name="plateau"):
    """Warm-up, then a lower learning rate whenever the validation score stops improving."""

    class Options(WarmupSchedule.Options):
        factor: float = option(0.5, "The factor of each learning-rate reduction.", gt=0, lt=1)
        patience: int = option(1, "Validations without improvement before a reduction.", ge=1)

    options: Options

    def after_warmup(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        reductions = stalled = 0
        for better in improved:
            stalled = 0 if better else stalled + 1
            if stalled == self.options.patience:
                reductions, stalled = reductions + 1, 0
        return self.options.factor**reductions


class SlantedTriangular(Schedule, name="slanted_triangular"):
    """ULMFiT's short linear increase and long linear decay (Howard and Ruder 2018).

    factor = (1 + p (ratio - 1)) / ratio, where p goes from 0 to 1 at the cut, and back to 0
    """

    class Options(Schedule.Options):
        cut: float = option(0.1, "The fraction of the run spent increasing the rate.", gt=0, lt=1)
        ratio: float = option(32.0, "The ratio of the peak learning rate to the lowest.", ge=1)

    options: Options

    def factor(self, step: int, total: int, improved: list[bool]) -> float:
        cut, ratio = max(1, int(total * self.options.cut)), self.options.ratio
        height = step / cut if step <= cut else max(total - step, 0) / max(total - cut, 1)
        return (1 + height * (ratio - 1)) / ratio
