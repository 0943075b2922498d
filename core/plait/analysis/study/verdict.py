"""Turns a study's finished runs into each arm's figures."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev

import numpy as np

from plait import loading
from plait.analysis.study import groups
from plait.analysis.study.arms import Arm
from plait.analysis.study.jobs import Job
from plait.analysis.study.results import ArmResult, StudyResult
from plait.analysis.study.statistics import Array, Sample, compare, holm
from plait.components import Components
from plait.data.cache import digest
from plait.evaluate import Predictions, describe_overlap
from plait.interfaces.task import Statistics
from plait.metrics import MetricAccumulator

PER_TOKEN = ("perplexity", "loss")
"""The ends of the names of figures whose scale depends on the tokens."""


@dataclass(frozen=True)
class _Measured:
    result: ArmResult
    sketch: Components
    jobs: list[Job]
    examples: str
    """A hash of what it was asked. A task may bring questions of its own, whatever the split."""
    sample: Sample


def judge(study: StudyResult, arms: list[Arm], jobs: list[list[Job]]) -> None:
    """Fill in the figures of the arms that are done, and the notes that go with them."""
    if len(study.seeds) == 1:
        study.notes.append(
            "With one seed, seed variance is unmeasured: intervals and p-values reflect only the "
            "choice of examples, and are too sure. Use --seeds 3 or more."
        )
    if arms[0].sketch and arms[0].sketch.task.evaluation_split(study.split) is None:
        study.notes.append("The task brings its own questions, which are the same for any split.")
    measured = [
        found
        for arm, own in zip(arms, jobs, strict=True)
        if arm.sketch and arm.result.status == "done"
        if (found := _measure(arm.result, arm.sketch, own, study))
    ]
    _compare(study, arms, measured)
    study.notes += _overlaps(measured, study.split)


def _compare(study: StudyResult, arms: list[Arm], measured: list[_Measured]) -> None:
    if not measured or measured[0].result is not arms[0].result:
        failed = arms[0].result.status != "done"
        study.notes.append(
            "The baseline failed, so there is nothing to compare with."
            if failed
            else "That is the baseline, so nothing is compared. Put another arm first."
        )
        return
    baseline, *others = measured
    comparisons = [
        compare(each.sample, baseline.sample, paired=_share_weights(each, baseline))
        for each in others
    ]
    corrected = holm([each.p_value for each in comparisons])
    for arm, comparison, p_value in zip(others, comparisons, corrected, strict=True):
        result = arm.result
        result.delta, result.interval = comparison.delta, comparison.interval
        result.p_value = p_value
        if arm.examples != baseline.examples:
            study.notes.append(
                f"{result.name} was scored on other examples than the baseline, so its difference "
                "includes theirs."
            )
        elif caveat := _caveat(arm.sketch, baseline.sketch, study):
            study.notes.append(f"{result.name} {caveat}")


def _overlaps(measured: list[_Measured], split: str) -> list[str]:
    """Return a note for each distinct count of held-out examples that were trained on."""
    names = defaultdict(list)
    for arm in measured:
        scores = arm.jobs[0].folder.scores()[split]
        if sentence := describe_overlap(scores, split):
            names[sentence].append(arm.result.name)
    return [
        sentence if len(own) == len(measured) else f"For {'; '.join(own)}: {sentence}"
        for sentence, own in names.items()
    ]


def _measure(
    result: ArmResult, sketch: Components, jobs: list[Job], study: StudyResult
) -> _Measured | None:
    """Fill in an arm's own figures. None, with a note, if it cannot be compared."""
    outcomes = [Predictions.read(job.folder.outputs_file(study.split)) for job in jobs]
    if not jobs[0].by_loss and any(study.metric not in each.statistics for each in outcomes):
        result.status = "failed"
        result.reason = f"it gave no {study.metric}. Delete its runs' outputs/ to score them again."
        return None
    result.parameters = _parameters(sketch)
    result.train_seconds = fmean(job.folder.training_seconds() for job in jobs)
    result.examples_per_second = fmean(len(each.records) / each.seconds for each in outcomes)

    runs, score = _statistics(sketch, jobs, outcomes, study.metric)
    result.scores = [float(score(rows.sum(0))) for rows in runs]
    result.mean = sum(result.scores) / len(jobs)
    if not math.isfinite(result.mean):
        state = "infinite" if math.isinf(result.mean) else "undefined"
        study.notes.append(f"{result.name} is not compared: its {study.metric} is {state}.")
        return None
    result.spread = stdev(result.scores) if len(jobs) > 1 else None
    if (count := runs[0].shape[0]) < 2 and not result.spread:
        study.notes.append(
            f"{result.name} is not compared: one example and no spread over seeds leave its "
            "uncertainty unknown."
        )
        return None
    # Arms that were scored on the same examples get the same resamples, and so are paired.
    examples = digest([(each["input"], each["reference"]) for each in outcomes[0].records])
    if jobs[0].by_loss:
        grouped = groups.of_losses(sketch, study.split, count)
    else:
        grouped = groups.of_answers(sketch, study.split, outcomes[0])
    result.examples, result.groups = count, len(np.unique(grouped))
    sample = Sample.draw(runs, score, int(examples, 16), grouped)
    return _Measured(result, sketch, jobs, examples, sample)


def _parameters(sketch: Components) -> int:
    """The sketch was made before its tokenizers knew their sizes."""
    sized = loading.build_on_meta(sketch.recipe, sketch)
    return sum(each.numel() for each in sized.model.parameters())


def _statistics(
    sketch: Components, jobs: list[Job], outcomes: list[Predictions], metric: str
) -> tuple[list[Statistics], Callable[[Array], float]]:
    """For each seed a row an example, and what turns a sum of rows into a score."""
    if metric in sketch.task.metrics:
        return [each.statistics[metric] for each in outcomes], partial(sketch.task.score, metric)

    losses = [json.loads(job.losses_file.read_bytes()) for job in jobs]
    names, tally = list(losses[0][0]), MetricAccumulator(sketch.model)

    def score(totals: Array) -> float:
        return tally.means(dict(zip(names, totals.tolist(), strict=True)))[metric]

    return [np.array([[row[name] for name in names] for row in run]) for run in losses], score


def _share_weights(arm: _Measured, baseline: _Measured) -> bool:
    return [job.trained_in for job in arm.jobs] == [job.trained_in for job in baseline.jobs]


def _tokens(run: Components) -> set[str]:
    """Those that the model predicts."""
    tokenizer = run.tokenizers["target"]
    return set(tokenizer.pieces(range(tokenizer.vocabulary.size)))


def _caveat(arm: Components, baseline: Components, study: StudyResult) -> str | None:
    per_token = study.metric.endswith(PER_TOKEN) or study.metric not in arm.task.metrics
    if per_token and _tokens(arm) != _tokens(baseline):
        return f"has other tokens, so its {study.metric} is on another scale."
    ours, theirs = (run.recipe.to_dict()["objectives"] for run in (arm, baseline))
    if study.metric.endswith("loss") and ours and theirs and ours != theirs:
        return f"has other objectives, so its {study.metric} is on another scale."
    return None
