"""A constant learning rate."""

from plait_optim.warmup import WarmedUp


class Constant(WarmedUp, name="constant"):
    """Warm-up, then no change."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return 1.0
