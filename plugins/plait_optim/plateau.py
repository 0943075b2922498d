"""Reduce the learning rate on a plateau."""

from plait.interfaces import option
from plait_optim.warmup import WarmedUp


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
