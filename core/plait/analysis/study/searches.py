"""Hyperparameter searches: which values to try next, given the scores of whole runs so far.

A search is a function of its settings and of the scores that it is told. So a study that is run
again asks for the same trials, finds them trained, and needs to store nothing of the search.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]
"""Hyperparameters, by dotted key."""
Score = tuple[float, ...]
"""Higher is better. Later elements break ties."""

RATE_FACTOR = 2.0
MAX_RATE_STEPS = 7
"""The grid stays within this many factors of the recipe's learning rate."""
MAX_REFINEMENTS = 3
RANDOM_TRIALS = 10
"""Optuna draws this many trials at random, before it models the scores."""
SIGNIFICANT_DIGITS = 3


class HyperparameterSearch(ABC):
    """Call `ask`, then `tell` each trial's score, until `ask` returns no more trials."""

    def __init__(self) -> None:
        self.trials: list[tuple[Values, Score | None]] = []

    @abstractmethod
    def ask(self) -> list[Values]:
        """Return the next trials, which may run in parallel."""

    def tell(self, values: Values, score: Score | None) -> None:
        """Record a trial's score, or None if it diverged or is invalid."""
        self.trials.append((values, score))

    def reject(self, values: Values) -> None:
        """Count a trial as diverged after all."""
        self.trials = [(own, None if own == values else score) for own, score in self.trials]

    @property
    def best(self) -> Values | None:
        """The values of the best trial, or of the earliest that ties with it."""
        scored = [(values, score) for values, score in self.trials if score is not None]
        return max(scored, key=lambda trial: trial[1])[0] if scored else None

    @abstractmethod
    def later_trials(self, asked: int) -> int:
        """Return how many trials are sure to follow the `asked` ones that have no score yet."""

    @abstractmethod
    def keys_at_edge(self) -> list[str]:
        """Return the keys whose best value is at an end of what could be searched."""


class RateSearch(HyperparameterSearch):
    """A logarithmic grid around `rate`, which grows until its best value has two neighbours.

    While every trial diverges, it grows downwards. Each of the `refinements` then halves the step
    to those neighbours.
    """

    def __init__(self, key: str, rate: float, refinements: int = 0) -> None:
        super().__init__()
        self.key, self.rate = key, rate
        self._spacing, self._finest = 1.0, 0.5**refinements

    def ask(self) -> list[Values]:
        tried = {self._step(values) for values, _ in self.trials}
        if not tried:
            wanted = [0.0, -1.0, 1.0]
        elif (best := self.best) is None:
            wanted = [min(tried) - 1, min(tried) - 2]
        else:
            wanted = [self._step(best) - self._spacing, self._step(best) + self._spacing]
        steps = [each for each in wanted if each not in tried and abs(each) <= MAX_RATE_STEPS]
        if not steps and self._spacing > self._finest:
            self._spacing /= 2
            return self.ask()
        return [{self.key: self._rate_at(step)} for step in steps]

    def reject(self, values: Values) -> None:
        """A higher rate is no more stable, so it goes too."""
        for own, _ in self.trials:
            if own[self.key] >= values[self.key]:
                super().reject(own)

    def later_trials(self, asked: int) -> int:
        return 2 * round(math.log2(self._spacing / self._finest))

    def keys_at_edge(self) -> list[str]:
        best = self.best
        return [self.key] if best and abs(self._step(best)) == MAX_RATE_STEPS else []

    def _rate_at(self, step: float) -> float:
        rate: float = self.rate * RATE_FACTOR**step
        return rate if step.is_integer() else float(f"{rate:.4g}")

    def _step(self, values: Values) -> float:
        exact = math.log(values[self.key] / self.rate, RATE_FACTOR)
        return round(exact / self._finest) * self._finest


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`. They are whole numbers if both ends are."""

    low: float
    high: float
    log: bool

    def position(self, value: float) -> float:
        """Return where `value` lies, from 0 at `low` to 1 at `high`."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


Space = Mapping[str, Range | Sequence[Any]]
"""A range or a list of choices, by dotted key."""


class OptunaSearch(HyperparameterSearch):
    """Optuna's tree-structured Parzen estimator (Bergstra et al. 2011), with no pruning.

    The first trial has the values of `start`, where they lie in the space. Searches of one space
    draw the same random trials after that.
    """

    EDGE = 0.05

    def __init__(self, space: Space, start: Values, trials: int) -> None:
        import optuna

        super().__init__()
        self.space, self.start, self.total = space, start, trials
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        self._random = min(trials, max(RANDOM_TRIALS, trials // 4))
        self._sampler = optuna.samplers.TPESampler(
            n_startup_trials=min(self._random, 3), seed=0, multivariate=False, constant_liar=True
        )

    def ask(self) -> list[Values]:
        import optuna

        if not (done := len(self.trials)):
            study = _quiet_study(optuna.samplers.RandomSampler(seed=0))
            drawn = [self._draw(study) for _ in range(self._random)]
            return [drawn[0] | self._inside(self.start), *drawn[1:]]
        if self.best is None:
            return []
        # Ranks keep the tie-breaks, and put a trial that diverged below all the others.
        ranked = sorted({score for _, score in self.trials if score is not None})
        study = _quiet_study(self._sampler)
        for values, score in self.trials:
            study.add_trial(
                optuna.trial.create_trial(
                    params={key: self._to_optuna(key, each) for key, each in values.items()},
                    distributions=self._distributions,
                    value=-1 if score is None else ranked.index(score),
                )
            )
        return [self._draw(study) for _ in range(min(max(2, self.total // 10), self.total - done))]

    def later_trials(self, asked: int) -> int:
        return self.total - len(self.trials) - asked

    def keys_at_edge(self) -> list[str]:
        best = self.best or {}
        return [
            key
            for key, each in self.space.items()
            if best and isinstance(each, Range)
            if (place := each.position(best[key])) > 1 - self.EDGE
            or (place < self.EDGE and each.log)  # a linear range often starts at a natural bound
        ]

    def _draw(self, study: Any) -> Values:
        drawn = study.ask(self._distributions).params
        return {key: self._from_optuna(key, drawn[key]) for key in self.space}

    def _inside(self, values: Values) -> Values:
        def inside(value: Any, allowed: Range | Sequence[Any]) -> bool:
            if isinstance(allowed, Range):
                return isinstance(value, int | float) and allowed.low <= value <= allowed.high
            return value in allowed

        return {key: each for key, each in values.items() if inside(each, self.space[key])}

    def _from_optuna(self, key: str, value: Any) -> Any:
        if not isinstance(allowed := self.space[key], Range):
            return allowed[value]
        rounded = float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
        return rounded if allowed.low < rounded < allowed.high else value

    def _to_optuna(self, key: str, value: Any) -> Any:
        return value if isinstance(allowed := self.space[key], Range) else allowed.index(value)


def _distribution(allowed: Range | Sequence[Any]) -> Any:
    from optuna import distributions

    if not isinstance(allowed, Range):  # a choice may be a mapping, so Optuna picks its index
        return distributions.CategoricalDistribution(range(len(allowed)))
    if isinstance(allowed.low, int) and isinstance(allowed.high, int):
        return distributions.IntDistribution(allowed.low, allowed.high, log=allowed.log)
    return distributions.FloatDistribution(allowed.low, allowed.high, log=allowed.log)


def _quiet_study(sampler: Any) -> Any:
    """Create an Optuna study in memory, without the line that it logs."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(direction="maximize", sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
