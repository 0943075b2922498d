"""The linear warm-up that every schedule begins with."""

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
