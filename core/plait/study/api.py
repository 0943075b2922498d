"""`plait.ablate`."""

import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from plait import report
from plait.errors import PlaitError
from plait.messages import notice
from plait.recipe import validation
from plait.recipe.nodes import Node, Origin
from plait.recipe.recipe import Recipe
from plait.runs.api import build
from plait.runs.folder import locked, refuse_other_files
from plait.study import tables, workers
from plait.study.arms import Arm, choose_metric, plan
from plait.study.design import Axes, StudyOptions, design
from plait.study.jobs import Job, Jobs
from plait.study.results import FILE, StudyResult
from plait.study.verdict import judge
from plait.terminal import console


def ablate(
    subject: Recipe | str | os.PathLike[str],
    axes: Axes = (),
    *,
    seeds: int | None = None,
    metric: str | None = None,
    split: str | None = None,
    jobs: int = 1,
    out: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> StudyResult:
    """Train each arm of a study, or of a recipe varied along `axes`, and compare it with the first.

    `seeds`, `metric` and `split` default to the study's, or else to 3, the task's main metric and
    `valid`. Called again with the same `out`, it does only what is missing. An arm that fails is
    marked in the result, and does not stop the others.
    """
    chosen = design(subject, axes)
    given = {"seeds": seeds, "metric": metric, "split": split}
    merged = chosen.options.dump() | {
        key: value for key, value in given.items() if value is not None
    }
    options = validation.validate(StudyOptions, Node.of(merged, Origin("ablate", "")))
    arms = plan(chosen)
    name, higher_is_better = choose_metric(arms, options.metric)
    assert arms[0].sketch is not None
    first_seed = arms[0].sketch.recipe.options.train.seed
    study = StudyResult(
        name=chosen.name,
        metric=name,
        higher_is_better=higher_is_better,
        split=options.split,
        seeds=list(range(first_seed, first_seed + options.seeds)),
        arms=[arm.result for arm in arms],
        folder=Path("runs", chosen.name) if out is None else Path(out),
    )
    if not (study.folder / FILE).is_file():
        refuse_other_files(study.folder, "study")
    _introduce(arms)

    source = Jobs(study.folder, study.split, study.metric)
    by_arm = [_jobs_of(arm, source, options.seeds, vital=arm is arms[0]) for arm in arms]
    if dry_run:
        _estimate(by_arm)
        return study

    with locked(study.folder):
        if not (study.folder / FILE).is_file():
            study.write()  # marks the folder as a study's, should this be killed
        failures = dict(_run(_missing(by_arm), jobs, study.folder))
        for arm, own in zip(arms, by_arm, strict=True):
            if own:
                arm.result.reason = next(filter(None, map(failures.get, own)), None)
                arm.result.status = "failed" if arm.result.reason else "done"
                finished = [job for job in own if not failures.get(job)]
                arm.result.runs = [
                    job.path.relative_to(study.folder).as_posix() for job in finished
                ]
        judge(study, arms, by_arm)
        study.write()
        tables.save(study)
        report.attempt(study.folder)
    return study


def _introduce(arms: list[Arm]) -> None:
    say = console().print
    for arm in arms:
        result = arm.result
        say(result.name + (" (the baseline)" if arm is arms[0] else ""), style="bold")
        if result.status == "skipped":
            say(f"  skipped: {result.reason}")
        elif arm is not arms[0]:
            for line in result.differences or ["no difference from the baseline"]:
                say(f"  {line}")
        if arm.side_effects:
            say(f"  warning: the swap also resets {'; '.join(arm.side_effects)}", style="yellow")


def _jobs_of(arm: Arm, source: Jobs, seeds: int, *, vital: bool) -> list[Job]:
    """Reads the arm's data. If that fails, so does the arm, or with a `vital` one the study."""
    try:
        return source.of(arm.result.name, arm.sketch, seeds) if arm.sketch else []
    except PlaitError as error:
        if vital:
            raise
        arm.result.status, arm.result.reason = "failed", str(error)
        return []


def _missing(by_arm: list[list[Job]]) -> list[Job]:
    """Each arm's first seed comes first, so that a broken arm shows early."""
    ranked = sorted(
        ((n, job) for own in by_arm for n, job in enumerate(own)), key=lambda pair: pair[0]
    )
    distinct = list(dict.fromkeys(job for _, job in ranked))
    missing = [job for job in distinct if not job.is_done()]
    console().print(f"{len(missing)} of {len(distinct)} runs are still to do.")
    return missing


def _run(jobs: list[Job], at_once: int, folder: Path) -> Iterator[tuple[Job, str | None]]:
    if at_once > 1 and not all(map(workers.can_send, jobs)):
        notice("Other processes cannot see a class given to plait.register, so arms run in turn.")
        at_once = 1
    ended = (
        workers.run_all(jobs, at_once, folder / "logs")
        if at_once > 1
        else ((job, job.attempt()) for job in jobs)
    )
    for count, (job, reason) in enumerate(ended, 1):
        state = f"failed: {reason}" if reason else "is done"
        console().print(f"[{count}/{len(jobs)}] {job.path.name} {state}", style="bold")
        yield job, reason


def _estimate(by_arm: list[list[Job]]) -> None:
    missing, seconds = set(_missing(by_arm)), 0.0
    for own in by_arm:
        if pending := missing.intersection(own):
            missing -= pending
            run = build(own[0].recipe)
            seconds += len(pending) * run._trainer.estimate(run)
    console().print(
        f"Training them in turn will take about {timedelta(seconds=round(seconds))}, to judge by "
        "a few updates of each arm. Validation and scoring come on top."
    )
