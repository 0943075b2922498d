"""The Transformer's schedule (Vaswani et al. 2017)."""

import math

from plait_optim.warmup import WarmedUp


class InverseSqrt(WarmedUp, name="inverse_sqrt"):
    """Warm-up, then √(warmup / step) (Vaswani et al. 2017)."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return math.sqrt(peak / step)
