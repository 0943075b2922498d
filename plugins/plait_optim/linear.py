"""Linear decay."""

from plait_optim.warmup import WarmedUp


class Linear(WarmedUp, name="linear"):
    """Warm-up, then a straight line that reaches 0 just after the last update."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (total + 1 - step) / (total + 1 - peak)
