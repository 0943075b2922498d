"""What `--dry-run` prints: the runs that a study has still to make, and how long they may take."""

import math
from dataclasses import dataclass
from datetime import timedelta

from plait import prepare
from plait.analysis.study.jobs import Job
from plait.analysis.study.runner import JobRunner
from plait.analysis.study.study import Study
from plait.errors import PlaitError, explain
from plait.terminal import console
from plait.training.estimate import scoring_seconds


@dataclass
class _Remaining:
    """One arm's missing jobs, and the number of trials that must follow them."""

    name: str
    jobs: list[Job]
    later_trials: int


def replay_trials(studies: list[Study]) -> None:
    """Take the searches as far as their stored trials go."""
    for tuner in (study.tuner for study in studies):
        while asked := tuner.ask():
            tuner.tell({job.path: job.stored_error() for job in asked if job.has_ended()})
            if tuner.ask() == asked:
                break


def print_estimate(studies: list[Study], runner: JobRunner) -> None:
    """Print the counts and the time of the trials and any planned seeds that remain."""
    seen: set[Job] = set()
    remaining = []
    for study in studies:
        for arm, seeds in zip(study.arms, study.jobs, strict=True):
            trials, later = study.tuner.remaining(arm)
            own = [job for job in dict.fromkeys([*trials, *seeds]) if job not in seen]
            seen |= set(own)
            # Until an arm is tuned, it is unknown whether any stored seed has its values.
            missing = [job for job in own if (trials and not job.trial) or not job.has_ended()]
            if missing:
                remaining.append(_Remaining(arm.result.name, missing, later))

    show, jobs = console().print, [job for each in remaining for job in each.jobs]
    trials_left = sum(job.trial for job in jobs) + sum(each.later_trials for each in remaining)
    if runs := sum(not job.trial for job in seen):
        show(f"{sum(not job.trial for job in jobs)} of {runs} runs remain.")
    if trials_left and any(study.design.space for study in studies):
        show(f"Tuning takes {trials_left} more runs.")
    elif trials_left:
        show(
            f"Tuning takes at least {trials_left} more runs, and another for each factor of 2 by "
            "which an arm's best learning rate misses the recipe's."
        )
    seconds = []
    for each in remaining:
        try:
            seconds.append(_estimate_seconds(each))
        except Exception as error:
            show(f"{each.name} is not timed: {explain(error)}")
    if seconds:
        at_once = runner.parallelism(jobs)
        show(
            f"Running them one at a time will take about {timedelta(seconds=round(sum(seconds)))}, "
            "based on a few training steps and predictions of each arm. This is an overestimate, "
            "because an untrained model generates long outputs."
        )
        if at_once > 1:
            rounds = math.ceil((len(jobs) + sum(each.later_trials for each in remaining)) / at_once)
            show(f"The study runs {at_once} at a time, so it needs {rounds} rounds or more.")


def _estimate_seconds(arm: _Remaining) -> float:
    last = arm.jobs[-1]
    prepare.initialize(run := prepare.validate(last.recipe))
    with run.without_combination():
        training = run.trainer.estimate(run)
        if not training:  # its model may not be able to predict before it is trained
            raise PlaitError(f"the trainer {run.trainer.name} gives no estimate.")
        scoring = scoring_seconds(run, last.split)
    trained = sum(job.needs_training() for job in arm.jobs) + arm.later_trials
    return training * trained + scoring * (len(arm.jobs) + arm.later_trials)
