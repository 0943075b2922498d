"""Turns a study's finished runs into each arm's figures."""

import json
from functools import partial
from statistics import fmean, stdev

import numpy as np

from plait.model.tally import Tally
from plait.recipe.differences import settings
from plait.runs import assembly
from plait.runs.outcome import Outcome
from plait.runs.run import Run
from plait.study.arms import Arm
from plait.study.jobs import Job
from plait.study.results import StudyResult
from plait.study.statistics import Array, Sample, compare, holm


def judge(study: StudyResult, arms: list[Arm], jobs: list[list[Job]]) -> None:
    """Fill in the figures of the arms that are done, and the notes that go with them."""
    done = [
        (arm.result, arm.sketch, own)
        for arm, own in zip(arms, jobs, strict=True)
        if arm.sketch and arm.result.status == "done"
    ]
    samples = []
    for result, sketch, own in done:
        outcomes = [Outcome.read(job.folder.outcome_file(study.split)) for job in own]
        samples.append(_sample(sketch, own, outcomes, study))
        result.scores = samples[-1].observed.tolist()
        result.mean = fmean(result.scores)
        result.spread = stdev(result.scores) if len(own) > 1 else None
        result.parameters = _parameters(sketch)
        result.train_seconds = fmean(job.folder.training_seconds() for job in own)
        result.examples_per_second = fmean(len(each.records) / each.seconds for each in outcomes)

    if len(study.seeds) == 1:
        study.notes.append(
            "With one seed, seed variance is unmeasured: intervals and p-values reflect only the "
            "choice of examples, and are too sure. Use --seeds 3 or more."
        )
    if study.arms[0].status != "done":
        study.notes.append("The baseline failed, so there is nothing to compare with.")
        return
    comparisons = [compare(sample, samples[0]) for sample in samples[1:]]
    corrected = holm([each.p_value for each in comparisons])
    for (result, sketch, _), found, p_value in zip(done[1:], comparisons, corrected, strict=True):
        result.delta, result.interval, result.p_value = found.delta, found.interval, p_value
        if caveat := _caveat(sketch, done[0][1], study):
            study.notes.append(f"{result.name} {caveat}")


def _parameters(sketch: Run) -> int:
    """The sketch was made before its tokenizers knew their sizes."""
    sized = assembly.sketch(sketch.recipe, sketch)
    return sum(each.numel() for each in sized.model.parameters())


def _sample(sketch: Run, jobs: list[Job], outcomes: list[Outcome], study: StudyResult) -> Sample:
    # Arms that were scored on the same examples get the same resamples, and so are paired.
    pairing = int(sketch._split(study.split).fingerprint, 16)
    if study.metric in sketch.task.metrics:
        rows = [outcome.statistics[study.metric] for outcome in outcomes]
        return Sample.draw(rows, partial(sketch.task.score, study.metric), pairing)

    losses = [json.loads(job.losses_file.read_bytes()) for job in jobs]
    names, tally = list(losses[0][0]), Tally(sketch.model)

    def score(totals: Array) -> float:
        return tally.means(dict(zip(names, totals.tolist(), strict=True)))[study.metric]

    rows = [np.array([[example[name] for name in names] for example in run]) for run in losses]
    return Sample.draw(rows, score, pairing)


def _caveat(arm: Run, baseline: Run, study: StudyResult) -> str | None:
    if arm._split(study.split).fingerprint != baseline._split(study.split).fingerprint:
        return "was scored on other examples than the baseline, so its difference includes theirs."
    if study.metric in arm.task.metrics:
        return None
    scale = (
        "tokenizer.",
        "target_tokenizer.",
        *(["objectives."] if "loss" in study.metric else []),
    )
    ours, theirs = (
        {key: value for key, value in settings(run.recipe.options).items() if key.startswith(scale)}
        for run in (arm, baseline)
    )
    if ours != theirs:
        return f"has other tokens or objectives, so its {study.metric} is on another scale."
    return None
