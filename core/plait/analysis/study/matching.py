"""Solves for a width, or another number, at which an arm has the baseline's budget."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from plait.analysis.study import budgets
from plait.analysis.study.arms import Arm, is_chosen, revised
from plait.analysis.study.design import Budget
from plait.analysis.study.results import StudyResult
from plait.analysis.study.searches import Values
from plait.components import Components
from plait.config.differences import settings
from plait.data.cache import digest
from plait.errors import PlaitError, suggest
from plait.files import write_text
from plait.interfaces import FeedForward
from plait.interfaces.stack import Stack
from plait.registry.options import slots

TOLERANCE = 0.03
CLOSE_ENOUGH = 0.005
MAX_DOUBLINGS = 6
MAX_BISECTIONS = 12
VALID_WITHIN = 64
"""A width may have to be a multiple of the heads, so this many neighbours are tried."""
STEPS, EPOCHS = "train.steps", "train.epochs"
TIMED_FILE = "matched.json"

MEASURES: dict[Budget, tuple[str, Callable[[Components], float]]] = {
    "parameters": ("parameters", budgets.count_parameters),
    "flops": ("training FLOPs", lambda run: budgets.TrainingFlops(run).planned()),
    "time": ("training time", budgets.planned_seconds),
}
SPENT: dict[Budget, str] = {"parameters": "parameters", "flops": "flops", "time": "train_seconds"}


class Matcher:
    """Finds the values that give an arm the baseline's `budget`, by varying `key` or its width."""

    def __init__(self, baseline: Components, budget: Budget, key: str | None) -> None:
        self.baseline, self.key = baseline, key
        self.noun, self.measure = MEASURES[budget]
        self._target: float | None = None

    @property
    def target(self) -> float:
        if self._target is None:
            self._target = self.measure(self.baseline)
            if not self._target:
                raise PlaitError(f"the baseline has no {self.noun} to match.")
        return self._target

    def has_answers(self) -> bool:
        return False

    def check(self, arms: list[Arm]) -> None:
        """Raise if the baseline has no such budget, or no arm has the key to solve for."""
        if not self.has_answers():
            _ = self.target
        known = [each for arm in arms if arm.run for each in settings(arm.run.recipe.options)]
        if self.key and self.key not in known:
            raise PlaitError(
                f"match_key: no arm has an option {self.key}. {suggest(self.key, known)}"
            )

    def solve(self, arm: Arm) -> Values:
        """Return the values to set, which are none if the arm already matches. Else raise."""
        run = arm.prepared
        assert run is not None
        values: Values = {}
        if abs((ratio := self.measure(run) / self.target) - 1) <= TOLERANCE:
            return values
        if self.key == STEPS and not is_chosen(arm, EPOCHS):
            values = _length_in_steps(run)
        for start in self._knobs(arm):
            if abs(ratio - 1) <= TOLERANCE:
                break
            found, ratio = _solve(start(values), self._ratio_with(run, values), (values, ratio))
            values = values | found
        if abs(ratio - 1) > TOLERANCE:
            keys = " and ".join(self._knobs(arm)[0]({}))
            nearest = (
                f"The nearest is {', '.join(f'{key}={each}' for key, each in values.items())}, with"
                if values
                else f"Changing {keys} brings it no nearer. It has"
            )
            raise PlaitError(
                f"it cannot have the baseline's {self.noun} to within {TOLERANCE:.0%}. {nearest} "
                f"{ratio:.1%} of the baseline's. Solve for another number with --match-key."
            )
        return values

    def _ratio_with(self, run: Components, fixed: Values) -> Callable[[Values], float]:
        return lambda values: self.measure(revised(run, fixed | values)) / self.target

    def _knobs(self, arm: Arm) -> list[Callable[[Values], Values]]:
        """Return, for each step, a function from the values so far to the ones to scale next."""
        run = arm.prepared
        assert run is not None
        first = {self.key: _number_at(run, self.key)} if self.key else _widths(run)
        if chosen := [
            key for key in first if is_chosen(arm, key) and self._is_only_change(arm, key)
        ]:
            raise PlaitError(
                f"it differs from the baseline only in {chosen[0]}, which matching would undo. "
                "Solve for another number with --match-key."
            )
        if self.key:
            return [lambda values: {key: values.get(key, each) for key, each in first.items()}]

        def hidden_widths(values: Values) -> Values:
            found = _hidden_widths(revised(run, values))
            return {key: each for key, each in found.items() if not is_chosen(arm, key)}

        return [lambda _: first, hidden_widths]

    @staticmethod
    def _is_only_change(arm: Arm, key: str) -> bool:
        return all(line.startswith(f"{key}:") for line in arm.result.differences)


class RememberedMatcher(Matcher):
    """Stores its answers in `folder`, since a timing would not give the same ones on resuming."""

    def __init__(
        self, baseline: Components, budget: Budget, key: str | None, folder: Path, *, stores: bool
    ) -> None:
        super().__init__(baseline, budget, key)
        self.file, self.stores = folder / TIMED_FILE, stores

    def has_answers(self) -> bool:
        return self.file.is_file()

    def solve(self, arm: Arm) -> Values:
        assert arm.prepared is not None
        runs = (self.baseline, arm.prepared)
        name = digest(
            [(settings(run.recipe.options), run.fingerprints()) for run in runs], self.key
        )
        try:
            stored = dict(json.loads(self.file.read_bytes())) if self.file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise PlaitError("is damaged. Delete it to time again.", file=self.file) from error
        if name not in stored:
            stored[name] = super().solve(arm)
            if self.stores:
                write_text(self.file, json.dumps(stored, indent=2) + "\n")
        return dict(stored[name])


def describe_match(study: StudyResult, budget: Budget) -> list[str]:
    """Return notes on the match, and on each arm that missed it once it was trained."""
    noun, field = MEASURES[budget][0], SPENT[budget]
    notes = [f"The arms were matched to the baseline's {noun}."]
    for arm in study.arms[1:]:
        spent, target = getattr(arm, field), getattr(study.arms[0], field)
        if spent and target and abs(spent / target - 1) > TOLERANCE:
            notes.append(
                f"As it was trained, {arm.name} had {spent / target:.0%} of the baseline's {noun}."
            )
    return notes


def _solve(
    start: Values, ratio_at: Callable[[Values], float], before: tuple[Values, float]
) -> tuple[Values, float]:
    """Scale the numbers of `start` together, to where the monotonic `ratio_at` is nearest to 1.

    `before` is returned unless a nearer point is found.
    """
    if not start:
        return before
    lead = next(iter(start.values()))
    ratios: dict[float, float] = {}

    def values_at(x: float) -> Values:
        scaled = {key: each * x / lead for key, each in start.items()}
        return {
            key: max(1, round(each)) if isinstance(start[key], int) else float(f"{each:.4g}")
            for key, each in scaled.items()
        }

    def measure_near(x: float, low: float, high: float) -> float | None:
        """Measure the valid number that is nearest to `x`, strictly between the bounds."""
        for each in _neighbours(x) if isinstance(lead, int) else [x]:
            if low < each < high:
                with suppress(PlaitError):
                    ratios[each] = ratios.get(each) or ratio_at(values_at(each))
                    return each
        return None

    def bracket() -> tuple[float, float] | None:
        pairs = zip(ordered := sorted(ratios), ordered[1:], strict=False)
        return next(((a, b) for a, b in pairs if (ratios[a] - 1) * (ratios[b] - 1) <= 0), None)

    def nearest() -> float:
        return min(ratios, key=lambda x: abs(ratios[x] - 1))

    if measure_near(lead, 0, math.inf) is None:
        return before
    upwards = ratios[nearest()] < 1  # a guess, until there are two points
    for _ in range(MAX_DOUBLINGS):
        low, high = min(ratios), max(ratios)
        if bracket() or (low < high and ratios[low] == ratios[high]):
            break
        upwards = nearest() == high if low < high else upwards
        found = measure_near(high * 2, high, math.inf) if upwards else measure_near(low / 2, 0, low)
        if found is None and low < high:
            break
        upwards = not upwards
    for _ in range(MAX_BISECTIONS):
        if abs(ratios[nearest()] - 1) <= CLOSE_ENOUGH or not (ends := bracket()):
            break
        # Costs are nearly powers of a width, so interpolate between logarithms.
        (low, high), (first, second) = ends, (math.log(ratios[x] or 1e-9) for x in ends)
        if measure_near(low * (high / low) ** (first / (first - second)), low, high) is None:
            break
    best = nearest()
    return (values_at(best), ratios[best]) if abs(ratios[best] - 1) < abs(before[1] - 1) else before


def _neighbours(x: float) -> Iterator[int]:
    whole = range(round(x) - VALID_WITHIN, round(x) + VALID_WITHIN + 1)
    yield from sorted(whole, key=lambda each: abs(each - x))


def _stacks(run: Components) -> dict[str, Stack.Options]:
    model = run.recipe.options.model
    found = {"model.encoder": model.encoder, "model.decoder": model.decoder}
    return {key: stack for key, stack in found.items() if stack is not None}


def _widths(run: Components) -> Values:
    """Return the widths that the stacks take: their own `dim`, or else the model's."""
    dim, stacks = run.recipe.options.model.dim, _stacks(run)
    if (init := run.recipe.options.init) and init.weights:
        raise PlaitError(
            "its width is fixed by the weights that it starts from. Solve for another number with "
            "--match-key, such as train.steps."
        )
    own = {f"{key}.dim": stack.dim for key, stack in stacks.items() if stack.dim}
    return own if own and len(own) == len(stacks) else {"model.dim": dim} | own


def _hidden_widths(run: Components) -> Values:
    """Return the feed-forward networks' widths. They move in finer steps than the heads allow."""
    found = {}
    for key, stack in _stacks(run).items():
        guess = 4 * (stack.dim or run.recipe.options.model.dim)
        for name, slot in slots(type(stack)).items():
            if slot.options is not FeedForward.Options:
                continue
            if not isinstance(value := getattr(stack, name), FeedForward.Options):
                found[f"{key}.{name}"] = value or guess
            elif (width := value.number_option) in slots(type(value)):
                found[f"{key}.{name}.{width}"] = getattr(value, width) or guess
    return found


def _length_in_steps(run: Components) -> Values:
    """Return the values that give the run its length by `steps` alone, which epochs would cap."""
    if not budgets.TrainingFlops.apply_to(run):
        return {}
    steps = budgets.TrainingFlops(run).trainer.max_steps
    values: Values = {STEPS: int(steps)} if math.isfinite(steps) else {}
    return values | ({EPOCHS: None} if settings(run.recipe.options)[EPOCHS] else {})


def _number_at(run: Components, key: str) -> float:
    """Return the option's value, or one to start from where the recipe leaves it to a default."""
    known = settings(run.recipe.options)
    if key not in known:
        raise PlaitError(f"it has no option {key} to solve for. {suggest(key, known)}")
    if (value := known[key]) is None:
        return run.recipe.options.model.dim
    if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
        raise PlaitError(f"{key} is {value!r}, and only a positive number can be solved for.")
    return value
