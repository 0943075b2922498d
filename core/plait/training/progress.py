"""How far training has come, and how far it has to go."""

import math
from dataclasses import dataclass, field
from typing import Any

from plait.training.gradient import GradientTrainer

DEFAULT_EPOCHS = 10


@dataclass
class Progress:
    """With the weights and the optimizer, all that a resumed run needs. It is plain JSON."""

    step: int = 0
    seconds: float = 0.0
    validations: list[dict[str, Any]] = field(default_factory=list)
    """Each with its `step`, its `scores`, and whether it `improved` on the best."""
    logged_bytes: int = 0

    @property
    def improved(self) -> list[bool]:
        return [each["improved"] for each in self.validations]

    @property
    def best(self) -> dict[str, Any] | None:
        return next((each for each in reversed(self.validations) if each["improved"]), None)

    @property
    def validated(self) -> bool:
        """Whether the present weights have been scored."""
        return bool(self.validations) and self.validations[-1]["step"] == self.step


class Bounds:
    """When a run ends. If several bounds are set, the first one reached does it."""

    def __init__(self, options: GradientTrainer.Options, steps_per_epoch: int) -> None:
        unbounded = not (options.epochs or options.steps or options.minutes)
        epochs = DEFAULT_EPOCHS if unbounded else options.epochs
        self.steps = min((epochs or math.inf) * steps_per_epoch, options.steps or math.inf)
        self.seconds = (options.minutes or math.inf) * 60
        self.patience = options.patience

    def share(self, progress: Progress) -> float:
        return min(1.0, max(progress.step / self.steps, progress.seconds / self.seconds))

    def total_steps(self, progress: Progress) -> int:
        """Exact, unless time is the bound: then as many as the pace so far allows."""
        following = progress.step + 1
        by_time = following * self.seconds / max(progress.seconds, 1e-3)
        return max(following, int(min(self.steps, by_time)))

    def out_of_patience(self, progress: Progress) -> bool:
        recent = progress.improved[-(self.patience or 0) :]
        return len(recent) == self.patience and not any(recent)

    def reached(self, progress: Progress) -> bool:
        return progress.step > 0 and (self.share(progress) >= 1 or self.out_of_patience(progress))
