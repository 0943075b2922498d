"""Tunes a study's arms: decides what each searches, plans its trials and reads their scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from plait.analysis.study.arms import (
    SMALL_VALID,
    Arm,
    all_differences,
    is_too_small_to_validate,
    revised,
)
from plait.analysis.study.design import Design
from plait.analysis.study.jobs import Diverged, Job, JobPlanner, training_key
from plait.analysis.study.results import Trial
from plait.analysis.study.searches import (
    RATE_FACTOR,
    HyperparameterSearch,
    OptunaSearch,
    Range,
    RateSearch,
    Score,
    Space,
    Values,
)
from plait.analysis.study.spaces import search_spaces
from plait.components import Components
from plait.config.differences import settings
from plait.data.limits import Limits
from plait.errors import PlaitError

SEED_OFFSET = Limits.seeds
"""Trials take this seed after `train.seed`, which no number of added seeds reaches."""
RATE_SPAN = 8
"""Beside other keys, the learning rate is searched within this factor of the recipe's."""
MAX_REJECTIONS = 2
"""How often a search gives up its best values because a seed diverged with them."""
ONE_RATE = "so a difference may only show which arm suits its recipe's learning rate"


@dataclass
class _Group:
    """Arms that share their training, and so one search."""

    arms: list[Arm]
    search: HyperparameterSearch
    asked: list[tuple[Values, Job | PlaitError]] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    failure: str | None = None
    rejected: list[Values] = field(default_factory=list)


class Tuner:
    """Call `ask`, run its jobs and `tell` their errors until it gives none. Then call `apply`.

    Attributes:
        description: a sentence on how the arms are tuned, or why they are not.
    """

    def __init__(
        self, design: Design, arms: list[Arm], folder: Path, metric: str, higher_is_better: bool
    ) -> None:
        self.folder, self.metric, self.sign = folder, metric, 1 if higher_is_better else -1
        self.planner = JobPlanner(folder, "valid", metric, trials=True)
        self.groups: list[_Group] = []
        self._trained: list[tuple[Components, Path]] = []
        shared: dict[str, list[Arm]] = {}
        for arm in arms:
            if arm.prepared:
                shared.setdefault(training_key(arm.prepared), []).append(arm)
        self.description = self._plan(design, list(shared.values()))

    def _plan(self, design: Design, shared: list[list[Arm]]) -> str | None:
        """Give each group of arms its search, and return the description."""
        runs = [own[0].prepared for own in shared if own[0].prepared]
        rates = [run.trainer.learning_rate(run) for run in runs]
        asked, compares = design.tunes, len(shared) > 1 or design.is_size
        if not runs or not (asked or (compares and any(rates))):  # a dry run may have no runs
            return None
        if asked is False:
            return f"Not tuned, {ONE_RATE}."
        rate_keys = {rate[0] for rate in rates if rate}
        if _rate_is_an_axis(design, runs, rate_keys):
            rates = [None] * len(runs)
            if not design.space:
                return "Not tuned, since the learning rate is itself compared."
        if not all(map(_can_validate, runs)):
            if asked:
                raise PlaitError(
                    "tuning needs a validation split. Give `data.valid`, or set `data.split.valid`."
                )
            return (
                f"Not tuned, for want of a validation split, {ONE_RATE}. To tune, give "
                "`data.valid`, or set `data.split.valid`."
            )
        arms = [arm for own in shared for arm in own]
        spaces = search_spaces(design.space, arms, runs, rate_keys if any(rates) else set())
        for own, run, rate, space in zip(shared, runs, rates, spaces, strict=True):
            if search := _search(run, rate, space, design):
                self.groups.append(_Group(own, search))
        if not self.groups:
            raise PlaitError("there is nothing to tune: no trainer here has a learning rate.")
        searched = [arm for group in self.groups for arm in group.arms]
        left = [arm.result.name for arm in arms if not any(arm is each for each in searched)]
        return _describe(design, self.groups, runs) + (
            f" Not tuned, for want of a learning rate: {'; '.join(left)}." if left else ""
        )

    def ask(self) -> list[Job]:
        """Return the jobs of the next round of trials, which may be done already."""
        for group in self.groups:
            while not group.asked and not group.failure and (wanted := group.search.ask()):
                group.asked = [(values, self._job(group, values)) for values in wanted]
                if not any(isinstance(job, Job) for _, job in group.asked):
                    self._record(group, {})
        return [job for group in self.groups for _, job in group.asked if isinstance(job, Job)]

    def tell(self, errors: Mapping[Path, str | None]) -> None:
        """Record how trials ended, by their folders. A search that lacks any of its own waits."""
        for group in self.groups:
            if all(job.path in errors for _, job in group.asked if isinstance(job, Job)):
                self._record(group, errors)

    def reject(self, unstable: list[Arm]) -> bool:
        """Give up these arms' tuned values, and return whether any search has to go on.

        The best rate is often just below those that diverge, where one trial's luck may not hold.
        """
        found = False
        for group in self.groups:
            best, is_settled = group.search.best, not (group.asked or group.failure)
            diverged = any(arm is own for arm in unstable for own in group.arms)
            if best and is_settled and diverged and len(group.rejected) < MAX_REJECTIONS:
                found = True
                group.rejected.append(best)
                group.search.reject(best)
                for trial, (_, score) in zip(group.trials, group.search.trials, strict=True):
                    if score is None and trial.score is not None:
                        trial.score, trial.reason = None, f"a seed diverged with {_shown(best)}."
        return found

    def trained_runs(self) -> list[tuple[Components, Path]]:
        """Return the run and the folder of each trial so far."""
        return self._trained

    def remaining(self, arm: Arm) -> tuple[list[Job], int]:
        """Return the trials that the arm waits for, and the number that are sure to follow."""
        group = next((each for each in self.groups if any(arm is own for own in each.arms)), None)
        if group is None or not group.asked:
            return [], 0
        later = group.search.later_trials(len(group.asked)) if arm is group.arms[0] else 0
        return [job for _, job in group.asked if isinstance(job, Job)], later

    def apply(self) -> list[str]:
        """Give each arm the values of its best trial, or fail it. Return notes for the study."""
        notes = []
        for group in self.groups:
            if group.asked:  # only in a dry run
                continue
            best = group.search.best
            for arm in group.arms:
                arm.result.trials = sorted(group.trials, key=_by_rate)
                if group.failure or best is None:
                    first = group.trials[0].reason
                    arm.fail(group.failure or f"no trial of its search has a score. One: {first}")
                else:
                    arm.result.tuned = best
                    arm.revise(best)
            if group.rejected:
                notes.append(
                    f"A seed of {group.arms[0].result.name} diverged with "
                    f"{' and with '.join(map(_shown, group.rejected))}, so its search went on."
                )
            if not group.failure and (keys := group.search.keys_at_edge()):
                notes.append(
                    f"The best {' and '.join(keys)} of {group.arms[0].result.name} is at the edge "
                    "of its search, so a value beyond it may be better."
                )
        return notes

    def _job(self, group: _Group, values: Values) -> Job | PlaitError:
        run = group.arms[0].prepared
        assert run is not None
        seed = run.recipe.options.train.seed + SEED_OFFSET
        held_out = SMALL_VALID if is_too_small_to_validate(run) else {}
        try:
            tried = revised(run, {**values, **held_out, "train.seed": seed})
        except PlaitError as error:  # these values do not go together
            return error
        [job] = self.planner.jobs_of(f"{group.arms[0].label:.30} {_shown(values)}", tried, 1)
        self._trained.append((tried, job.path))
        return job

    def _record(self, group: _Group, errors: Mapping[Path, str | None]) -> None:
        for values, job in group.asked:
            trial, score = Trial(values=values), None
            if not isinstance(job, Job):
                trial.reason = str(job)
            else:
                trial.run = job.path.relative_to(self.folder).as_posix()
                if error := errors[job.path]:
                    trial.reason = str(error)
                    if not isinstance(error, Diverged):  # leaving it out would bias the search
                        group.failure = group.failure or f"a trial of its search failed: {error}"
                elif score := self._score(job):
                    trial.score = self.sign * score[0]
                else:
                    trial.reason = f"its {self.metric} is not a finite number."
            group.trials.append(trial)
            group.search.tell(values, score)
        group.asked = []

    def _score(self, job: Job) -> Score | None:
        """The loss breaks a tie, as when BLEU is still 0 or accuracy is already 100."""
        scores = job.folder.scores()["valid"]
        value, loss = (_finite(scores.get(name)) for name in (self.metric, "loss"))
        return None if value is None else (self.sign * value, -math.inf if loss is None else -loss)


def _shown(values: Values) -> str:
    return " ".join(f"{key.rpartition('.')[2]}={each}" for key, each in values.items())


def _finite(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _by_rate(trial: Trial) -> float:
    """Order a grid's trials by their one value, and leave Optuna's in the order of drawing."""
    first, *others = trial.values.values()
    return first if not others and isinstance(first, int | float) else 0


def _can_validate(run: Components) -> bool:
    name = run.task.evaluation_split("valid")
    return name is None or name in run.fingerprints() or is_too_small_to_validate(run)


def _rate_is_an_axis(design: Design, runs: list[Components], keys: set[str]) -> bool:
    """A variant may bring a rate of its own, with other changes. Its search then starts there."""
    if keys & {*design.grid, *design.options.each}:
        return True
    others: dict[str, set[str]] = {}
    for run in runs:
        lines = all_differences(runs[0].recipe.options, run.recipe.options)
        rest = [line for line in lines if line.partition(":")[0] not in keys]
        others.setdefault(repr(rest), set()).add(repr(run.trainer.learning_rate(run)))
    return any(len(rates) > 1 for rates in others.values())


def _search(
    run: Components, rate: tuple[str, float] | None, space: Space, design: Design
) -> HyperparameterSearch | None:
    if not design.space:
        return RateSearch(*rate, design.options.refine) if rate else None
    start = settings(run.recipe.options)
    if rate:
        key, value = rate
        space = {key: Range(value / RATE_SPAN, value * RATE_SPAN, log=True), **space}
        start[key] = value
    own = {key: start[key] for key in space if key in start}
    return OptunaSearch(space, own, design.options.trials) if space else None


def _describe(design: Design, groups: list[_Group], runs: list[Components]) -> str:
    if design.space:
        keys = dict.fromkeys(
            key
            for each in groups
            if isinstance(each.search, OptunaSearch)
            for key in each.search.space
        )
        what = f"Each arm had {design.options.trials} trials to tune {', '.join(keys)}"
    else:
        what = "Each arm's learning rate was tuned on a grid of factors of 2"
        if refine := design.options.refine:
            what += f", and of {RATE_FACTOR**0.5**refine:.3g} around the best"
    own_sets = runs[0].task.evaluation_split("valid") is None
    where = "the task's own evaluation sets" if own_sets else "the validation split"
    if any(map(is_too_small_to_validate, runs)):
        where = "a fifth of the training data"
        where += ", which the folds also score," if design.options.folds else ""
    staged = any(run.recipe.context.earlier for run in runs)
    return f"{what}, on {where} and with a separate seed." + (
        " Earlier stages keep their recipes' values." if staged else ""
    )
