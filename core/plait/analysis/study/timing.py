"""How long a study's missing runs will take."""

from datetime import timedelta

from plait import prepare
from plait.analysis.study.jobs import Job
from plait.errors import PlaitError, explain
from plait.training.estimate import scoring_seconds


def forecast(missing: dict[str, list[Job]]) -> list[str]:
    """What to tell the user, given each arm's missing jobs by its name."""
    seconds, remarks = [], []
    for name, jobs in missing.items():
        try:
            seconds.append(_seconds(jobs))
        except Exception as error:
            remarks.append(f"{name} is not timed: {explain(error)}")
    if seconds:
        remarks.append(
            f"Running them in turn will take about {timedelta(seconds=round(sum(seconds)))}, to "
            "judge by a few updates and answers of each arm. An untrained model's answers run "
            "long, so this errs high."
        )
    return remarks


def _seconds(jobs: list[Job]) -> float:
    prepare.initialize(run := prepare.validate(jobs[0].recipe))
    with run.without_combination():
        training = run.trainer.estimate(run)
        if not training:  # and its model may not answer before it is fitted
            raise PlaitError(f"the trainer {run.trainer.name} gives no estimate.")
        scoring = scoring_seconds(run, jobs[0].split)
    return sum(scoring + training * job.needs_training() for job in jobs)
