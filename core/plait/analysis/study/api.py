"""`plait.ablate`: plans a study, runs its missing jobs and writes its results."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from plait import prepare
from plait.analysis import report
from plait.analysis.report.paths import Paths
from plait.analysis.study import tables
from plait.analysis.study.arms import Arm, choose_metric, plan_arms
from plait.analysis.study.comparison import compare_arms
from plait.analysis.study.design import Axes, StudyOptions, load_design
from plait.analysis.study.jobs import STAGES_FOLDER, Job, JobPlanner, StageRuns, label_of
from plait.analysis.study.precision import has_unrecorded_precision
from plait.analysis.study.results import FILE, ArmResult, StudyResult
from plait.analysis.study.runner import LOGS_FOLDER, JobRunner, choose_executor
from plait.checkpoint import LaterFormat
from plait.config import validation
from plait.config.nodes import Node, Origin
from plait.data.cache import digest
from plait.errors import PlaitError, explain
from plait.files import atomic, remove
from plait.messages import notice
from plait.run import Recipe
from plait.run_folder import locked, refuse_other_files
from plait.terminal import console
from plait.training.estimate import scoring_seconds

ARCHIVE_FOLDER = "earlier"
RENDERED_FILES = ("table.csv", "table.md", "table.tex", report.FILE)


def ablate(
    subject: Recipe | str | os.PathLike[str],
    axes: Axes = (),
    *,
    seeds: int | None = None,
    metric: str | None = None,
    split: str | None = None,
    jobs: int | None = None,
    executor: str | Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> StudyResult:
    """Train each arm of a study, or of a recipe varied along `axes`, and compare it with the first.

    `seeds`, `metric` and `split` default to the study's, or else to 3, the task's main metric and
    `valid`. A second call with the same `out` resumes, and moves the results of any different study
    there to `out/earlier`. An arm that fails or diverges is marked in the result, and does not stop
    the others.
    """
    design = load_design(subject, axes)
    given = {"seeds": seeds, "metric": metric, "split": split}
    merged = design.options.dump() | {
        key: value for key, value in given.items() if value is not None
    }
    options = validation.validate(StudyOptions, Node.of(merged, Origin("ablate", "")))
    arms = plan_arms(design)
    choose_metric(arms, options.metric)  # a wrong name is refused before any data is read
    folder = Path("runs", design.name) if out is None else Path(out)
    _refuse_other_folder(folder)
    runner = JobRunner(folder, choose_executor(design.options.executor, executor), jobs)
    _print_arms(arms)
    for arm in arms:  # every arm's files are read before any stage is trained
        _attempt(partial(_check_data, split=options.split), arm, required=arm is arms[0])

    with nullcontext() if dry_run else locked(folder), nullcontext() if dry_run else runner:
        stages = StageRuns(folder, runner, trains=not dry_run)
        for arm in arms:
            _attempt(partial(_prepare, stages=stages), arm, required=arm is arms[0])
        study = _empty_result(design.name, arms, options, folder)
        planner = JobPlanner(folder, study.split, study.metric)
        paths = Paths.of_study(study)  # a run's folder is the title of its report
        by_arm = [
            planner.jobs_of(paths.shorten(arm.result.name), arm.prepared, options.seeds)
            if arm.prepared
            else []
            for arm in arms
        ]
        trained = [
            (arm.prepared, job.path)
            for arm, own in zip(arms, by_arm, strict=True)
            for job in own
            if arm.prepared and not job.weights_from
        ]
        precision = runner.common_precision(trained)
        by_arm = [[replace(job, precision=precision) for job in own] for own in by_arm]
        if releases := sorted(stages.folders.releases | planner.folders.releases):
            study.notes.append(
                f"Some runs were trained by Plait {' and '.join(releases)}, and are reused "
                "unchanged. Name another folder to train them all with this release."
            )
            _keep_stored_metrics(study, arms, by_arm, options.metric)
        if has_unrecorded_precision(trained):
            study.notes.append(
                "Some runs have no record of their precision. If they were trained on other "
                "hardware than the rest, add `precision=float32` to train them all alike."
            )
        if dry_run:
            _print_estimate(arms, by_arm)
        else:
            _run_study(study, arms, by_arm, runner)
    return study


def _refuse_other_folder(folder: Path) -> None:
    if not (folder / FILE).is_file():
        return refuse_other_files(folder, "study", STAGES_FOLDER, LOGS_FOLDER)
    try:
        StudyResult.read(folder)
    except LaterFormat:
        raise
    except PlaitError as error:
        if not any(folder.glob("runs/*-seed*/manifest.json")):
            raise PlaitError(
                "is not a study's results file, and would be overwritten. Name another folder.",
                file=folder / FILE,
            ) from error
        notice(f"{folder / FILE} is damaged, so it is rebuilt from the study's runs.")


def _empty_result(name: str, arms: list[Arm], options: StudyOptions, folder: Path) -> StudyResult:
    """Return the study's result, with no scores yet.

    The arms must be prepared first, because a tagger's main metric depends on its labels.
    """
    metric, higher_is_better = choose_metric(arms, options.metric)
    assert arms[0].run is not None
    first_seed = arms[0].run.recipe.options.train.seed
    return StudyResult(
        name=name,
        metric=metric,
        higher_is_better=higher_is_better,
        split=options.split,
        seeds=list(range(first_seed, first_seed + options.seeds)),
        arms=[arm.result for arm in arms],
        folder=folder,
    )


def _keep_stored_metrics(
    study: StudyResult, arms: list[Arm], by_arm: list[list[Job]], asked: str | None
) -> None:
    """Compare the runs of an earlier release by the metrics that their stored labels imply.

    A task may now choose another main metric for the same data, as a tagger with lower-case tags
    does. The stored score of that name is then not comparable with the one that new runs report.
    """
    for arm, own in zip(arms, by_arm, strict=True):
        if arm.run is None or not (done := [job for job in own if job.is_done()]):
            continue
        task = arm.run.task
        new_main = next(iter(task.metrics), None)
        task.learned = done[0].folder.learned()
        if asked == new_main != (old_main := next(iter(task.metrics), None)):
            raise PlaitError(
                f"its runs were scored by a release that measured {asked!r} differently. Compare "
                f"them by {old_main!r}, or name another folder to train them again.",
                file=study.folder,
            )
    study.metric, study.higher_is_better = choose_metric(arms, asked)


def _run_study(
    study: StudyResult, arms: list[Arm], by_arm: list[list[Job]], runner: JobRunner
) -> None:
    """Run the missing jobs, compare the arms, and write the tables and the report."""
    if not (study.folder / FILE).is_file():
        study.write()  # marks the folder as a study's, should this be killed
    failures = runner.run(_missing_jobs(by_arm))
    for arm, own in zip(arms, by_arm, strict=True):
        if own:
            arm.result.reason = _first_failure(own, failures)
            arm.result.status = "failed" if arm.result.reason else "done"
            finished = [job for job in own if not failures.get(job)]
            arm.result.runs = [job.path.relative_to(study.folder).as_posix() for job in finished]
    compare_arms(study, arms, by_arm)
    _archive_previous_results(study)
    study.write()
    tables.save(study)
    report.attempt(study.folder)


def _first_failure(jobs: list[Job], failures: dict[Job, str | None]) -> str | None:
    """Return why an arm failed. One failed seed is enough: the rest would be a biased sample."""
    if not (failed := [job for job in jobs if failures.get(job)]):
        return None
    if len(jobs) == 1:
        return failures[failed[0]]
    return (
        f"{len(failed)} of {len(jobs)} seeds failed, so it has no score. "
        f"With seed {failed[0].recipe.options.train.seed}: {failures[failed[0]]}"
    )


def _print_arms(arms: list[Arm]) -> None:
    show = console().print
    for arm in arms:
        result = arm.result
        show(result.name + (" (the baseline)" if arm is arms[0] else ""), style="bold")
        if result.status == "skipped":
            show(f"  skipped: {result.reason}")
        elif arm is not arms[0]:
            for line in result.differences or ["no difference from the baseline"]:
                show(f"  {line}")
        if arm.side_effects:
            show(
                f"  warning: changing the part also resets {'; '.join(arm.side_effects)}",
                style="yellow",
            )


def _check_data(arm: Arm, split: str) -> None:
    assert arm.run is not None
    if split == "train":
        raise PlaitError("split: arms are compared on held-out data. Choose valid or test.")
    arm.run.evaluation_fingerprint(split)  # raises if the data has no such split
    arm.run.fingerprints()


def _prepare(arm: Arm, stages: StageRuns) -> None:
    """Train the arm's earlier stages, and fit its tokenizers and labels."""
    assert arm.run is not None
    if prepare.untrained_stages(arm.run.recipe):
        if (recipe := stages.with_trained_stages(arm.run.recipe)) is None:
            console().print(f"{arm.result.name} is not timed: an earlier stage must train first.")
            return
        arm.run = prepare.validate(recipe)
    prepare.fit_to_corpus(arm.run)
    arm.prepared = arm.run


def _attempt(step: Callable[[Arm], None], arm: Arm, *, required: bool) -> None:
    """Apply `step` to the arm. An error fails the arm, or the whole study if it is `required`."""
    try:
        if arm.run:
            step(arm)
    except Exception as error:
        if required:
            raise
        arm.run, arm.result.status = None, "failed"
        arm.result.reason = explain(error)
        console().print(f"{arm.result.name} failed: {arm.result.reason}", style="bold")


def _missing_jobs(by_arm: list[list[Job]]) -> list[Job]:
    """Return the unfinished jobs, with each arm's first seed first, to find broken arms early."""
    ranked = sorted(
        ((n, job) for own in by_arm for n, job in enumerate(own)), key=lambda pair: pair[0]
    )
    distinct = list(dict.fromkeys(job for _, job in ranked))
    missing = [job for job in distinct if not job.is_done()]
    console().print(f"{len(missing)} of {len(distinct)} runs remain.")
    return missing


def _print_estimate(arms: list[Arm], by_arm: list[list[Job]]) -> None:
    missing, by_name = set(_missing_jobs(by_arm)), {}
    for arm, own in zip(arms, by_arm, strict=True):
        if pending := [job for job in own if job in missing]:
            by_name[arm.result.name] = pending
            missing -= set(pending)
    for line in _time_estimates(by_name):
        console().print(line)


def _time_estimates(missing: dict[str, list[Job]]) -> list[str]:
    """Return the lines that estimate the remaining time, given each arm's missing jobs by name."""
    seconds, lines = [], []
    for name, jobs in missing.items():
        try:
            seconds.append(_estimate_seconds(jobs))
        except Exception as error:
            lines.append(f"{name} is not timed: {explain(error)}")
    if seconds:
        lines.append(
            f"Running them one at a time will take about {timedelta(seconds=round(sum(seconds)))}, "
            "based on a few training steps and predictions of each arm. This is an overestimate, "
            "because an untrained model generates long outputs."
        )
    return lines


def _estimate_seconds(jobs: list[Job]) -> float:
    prepare.initialize(run := prepare.validate(jobs[0].recipe))
    with run.without_combination():
        training = run.trainer.estimate(run)
        if not training:  # its model may not be able to predict before it is trained
            raise PlaitError(f"the trainer {run.trainer.name} gives no estimate.")
        scoring = scoring_seconds(run, jobs[0].split)
    return sum(scoring + training * job.needs_training() for job in jobs)


def _archive_previous_results(study: StudyResult) -> None:
    """Move the stored results to `earlier/`, unless `study` only continues them.

    The runs stay where they are, and both studies share them.
    """
    try:
        stored = StudyResult.read(study.folder)
    except PlaitError:  # the user has been told that it is damaged
        return
    if stored.arms[0].status == "planned" or _continues(study, stored):
        return
    name = f"{label_of(stored.name) or 'study'}-{digest(stored.model_dump_json())[:10]}"
    archive = study.folder / ARCHIVE_FOLDER / name
    files = [file for each in RENDERED_FILES if (file := study.folder / each).is_file()]
    if not archive.exists():
        for arm in stored.arms:
            arm.runs = [f"../../{run}" for run in arm.runs]
        with atomic(archive) as stored.folder:
            stored.write()
            for file in files:
                shutil.copyfile(file, stored.folder / file.name)
    for file in files:
        remove(file)
    notice(f"{study.folder} held another study. Its table and report are now in {archive}.")


def _continues(new: StudyResult, old: StudyResult) -> bool:
    """Return whether `new` makes the same comparison as `old`, and has all of its runs."""

    def settings(study: StudyResult) -> object:
        return study.name, study.metric, study.split, study.seeds, len(study.arms)

    def same_arm(before: ArmResult, after: ArmResult) -> bool:
        # A value's spelling may change an arm's name, as 0.001 and 1e-3 do.
        respelled = "=" in before.name and before.overrides == after.overrides
        return (before.name == after.name or respelled) and set(before.runs) <= set(after.runs)

    return settings(new) == settings(old) and all(map(same_arm, old.arms, new.arms))
