"""`plait.ablate`."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from plait import prepare
from plait.analysis import report
from plait.analysis.report.paths import Paths
from plait.analysis.study import earlier, stages, tables, timing, workers
from plait.analysis.study.arms import Arm, choose_metric, plan
from plait.analysis.study.design import Axes, StudyOptions, design
from plait.analysis.study.jobs import Job, Jobs
from plait.analysis.study.precision import common_precision, has_unrecorded
from plait.analysis.study.results import FILE, StudyResult
from plait.analysis.study.verdict import judge
from plait.checkpoint import LaterFormat
from plait.config import validation
from plait.config.config import Config
from plait.config.nodes import Node, Origin
from plait.errors import PlaitError, explain
from plait.messages import notice
from plait.run_folder import locked, refuse_other_files
from plait.terminal import console


def ablate(
    subject: Config | str | os.PathLike[str],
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
    `valid`. Called again with the same `out`, it does only what is missing, and keeps the results
    of any other study there in `out/earlier`. An arm that fails or diverges is marked in the
    result, and does not stop the others.
    """
    chosen = design(subject.config if isinstance(subject, Config) else subject, axes)
    given = {"seeds": seeds, "metric": metric, "split": split}
    merged = chosen.options.dump() | {
        key: value for key, value in given.items() if value is not None
    }
    options = validation.validate(StudyOptions, Node.of(merged, Origin("ablate", "")))
    arms = plan(chosen)
    choose_metric(arms, options.metric)  # a wrong name is refused before any data is read
    folder = Path("runs", chosen.name) if out is None else Path(out)
    _refuse_other_folder(folder)
    _introduce(arms)
    for arm in arms:  # every arm's files are read before any stage is trained
        _attempt(partial(_read, split=options.split), arm, vital=arm is arms[0])

    with nullcontext() if dry_run else locked(folder):
        pretraining = stages.Stages(folder, trains=not dry_run)
        for arm in arms:
            _attempt(partial(_learn, pretraining=pretraining), arm, vital=arm is arms[0])
        study = _planned(chosen.name, arms, options, folder)
        source = Jobs(folder, study.split, study.metric)
        paths = Paths.of_study(study)  # a run's folder is the title of its report
        by_arm = [
            source.of(paths.shorten(arm.result.name), arm.ready, options.seeds) if arm.ready else []
            for arm in arms
        ]
        trained = [
            (arm.ready, job.path)
            for arm, own in zip(arms, by_arm, strict=True)
            for job in own
            if arm.ready and not job.lender
        ]
        precision = common_precision(trained)
        by_arm = [[replace(job, precision=precision) for job in own] for own in by_arm]
        if releases := sorted(pretraining.folders.releases | source.folders.releases):
            study.notes.append(
                f"Some runs were trained by Plait {' and '.join(releases)}, and are used as they "
                "stand. Name another folder to train them all with this release."
            )
            _keep_stored_metrics(study, arms, by_arm, options.metric)
        if has_unrecorded(trained):
            study.notes.append(
                "Some runs have no record of their number type. If they were trained on other "
                "hardware than the rest, add `precision=float32` to train them all alike."
            )
        if dry_run:
            _estimate(arms, by_arm)
        else:
            _complete(study, arms, by_arm, jobs)
    return study


def _refuse_other_folder(folder: Path) -> None:
    if not (folder / FILE).is_file():
        return refuse_other_files(folder, "study", stages.FOLDER)
    try:
        StudyResult.read(folder)
    except LaterFormat:
        raise
    except PlaitError as error:
        if not any(folder.glob("runs/*-seed*/manifest.json")):
            raise PlaitError(
                "is not the record of a study, and would be overwritten. Name another folder.",
                file=folder / FILE,
            ) from error
        notice(f"{folder / FILE} is damaged, so it is written anew from the study's runs.")


def _planned(name: str, arms: list[Arm], options: StudyOptions, folder: Path) -> StudyResult:
    """The arms must have learned by now: a tagger's main metric depends on its labels."""
    metric, higher_is_better = choose_metric(arms, options.metric)
    assert arms[0].sketch is not None
    first_seed = arms[0].sketch.recipe.options.train.seed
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
    """Compare the runs of an earlier release by the metrics that their stored labels give.

    A task may now have another main metric for the same data, as a tagger with lower-case tags
    has. The stored runs' figure of that name is then not the one that new runs report.
    """
    for arm, own in zip(arms, by_arm, strict=True):
        if arm.sketch is None or not (done := [job for job in own if job.is_done()]):
            continue
        task = arm.sketch.task
        new_main = next(iter(task.metrics), None)
        task.learned = done[0].folder.learned()
        if asked == new_main != (old_main := next(iter(task.metrics), None)):
            raise PlaitError(
                f"its runs were scored by a release that measured {asked!r} differently. Compare "
                f"them by {old_main!r}, or name another folder to train them again.",
                file=study.folder,
            )
    study.metric, study.higher_is_better = choose_metric(arms, asked)


def _complete(study: StudyResult, arms: list[Arm], by_arm: list[list[Job]], at_once: int) -> None:
    if not (study.folder / FILE).is_file():
        study.write()  # marks the folder as a study's, should this be killed
    failures = dict(_run(_missing(by_arm), at_once, study.folder))
    for arm, own in zip(arms, by_arm, strict=True):
        if own:
            arm.result.reason = _first_failure(own, failures)
            arm.result.status = "failed" if arm.result.reason else "done"
            finished = [job for job in own if not failures.get(job)]
            arm.result.runs = [job.path.relative_to(study.folder).as_posix() for job in finished]
    judge(study, arms, by_arm)
    earlier.keep_other_than(study)
    study.write()
    tables.save(study)
    report.attempt(study.folder)


def _first_failure(jobs: list[Job], failures: dict[Job, str | None]) -> str | None:
    """One failed seed fails its arm, since the seeds that survive are a biased sample."""
    if not (failed := [job for job in jobs if failures.get(job)]):
        return None
    if len(jobs) == 1:
        return failures[failed[0]]
    return (
        f"{len(failed)} of {len(jobs)} seeds failed, so it has no score. "
        f"With seed {failed[0].recipe.options.train.seed}: {failures[failed[0]]}"
    )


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


def _read(arm: Arm, split: str) -> None:
    assert arm.sketch is not None
    arm.sketch.evaluation_fingerprint(split)  # refuses one that the data lacks
    arm.sketch.fingerprints()


def _learn(arm: Arm, pretraining: stages.Stages) -> None:
    assert arm.sketch is not None
    if prepare.untrained_stages(arm.sketch.recipe):
        if (recipe := pretraining.before(arm.sketch.recipe)) is None:
            console().print(f"{arm.result.name} is not timed: an earlier stage must train first.")
            return
        arm.sketch = prepare.validate(recipe)
    prepare.fit_to_corpus(arm.sketch)
    arm.ready = arm.sketch


def _attempt(step: Callable[[Arm], None], arm: Arm, *, vital: bool) -> None:
    """If the step fails, so does the arm, or with a `vital` one the study."""
    try:
        if arm.sketch:
            step(arm)
    except Exception as error:
        if vital:
            raise
        arm.sketch, arm.result.status = None, "failed"
        arm.result.reason = explain(error)
        console().print(f"{arm.result.name} failed: {arm.result.reason}", style="bold")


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
    reasons: dict[Path, str | None] = {}
    for count, (job, own) in enumerate(_ended(jobs, at_once, folder), 1):
        # A job that borrows weights fails for its lender's reason, such as divergence.
        reason = reasons[job.path] = own and (reasons.get(job.trained_in) or own)
        state = f"failed: {reason}" if reason else "is done"
        console().print(f"[{count}/{len(jobs)}] {job.path.name} {state}", style="bold")
        yield job, reason


def _ended(jobs: list[Job], at_once: int, folder: Path) -> Iterator[tuple[Job, str | None]]:
    """The jobs that borrow weights wait for those that train."""
    for group in ([job for job in jobs if not job.lender], [job for job in jobs if job.lender]):
        if at_once > 1:
            yield from workers.run_all(group, at_once, folder / "logs")
        else:
            yield from ((job, job.attempt()) for job in group)


def _estimate(arms: list[Arm], by_arm: list[list[Job]]) -> None:
    missing, by_name = set(_missing(by_arm)), {}
    for arm, own in zip(arms, by_arm, strict=True):
        if pending := [job for job in own if job in missing]:
            by_name[arm.result.name] = pending
            missing -= set(pending)
    for line in timing.forecast(by_name):
        console().print(line)
