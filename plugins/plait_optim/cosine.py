"""Cosine decay (Loshchilov and Hutter 2017)."""

import math

from plait_optim.warmup import WarmedUp


class Cosine(WarmedUp, name="cosine"):
    """Warm-up, then half a cosine wave that reaches 0 just after the last update."""

    def after(self, step: int, peak: int, total: int, improved: list[bool]) -> float:
        return (1 + math.cos(math.pi * (step - peak) / (total + 1 - peak))) / 2
