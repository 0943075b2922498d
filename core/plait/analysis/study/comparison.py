"""Scores a study's finished arms, and compares each with the baseline.

Examples that are not independent, such as a document's sentences, are bootstrapped as one group.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean, stdev

import numpy as np

from plait.analysis.report.data import RunData
from plait.analysis.study import learning
from plait.analysis.study.arms import Arm
from plait.analysis.study.budgets import count_parameters
from plait.analysis.study.jobs import Job
from plait.analysis.study.learning import Scale
from plait.analysis.study.rate_grid import edge_notes, rate_curves
from plait.analysis.study.results import ArmResult, Difference, StudyResult
from plait.analysis.study.statistics import UNLIMITED, Array, Limits, Sample, compare, holm
from plait.analysis.study.verdict import Contest, give_verdicts
from plait.components import Components
from plait.data.cache import digest
from plait.evaluate import Predictions, describe_overlap
from plait.groups import groups_of_losses, groups_of_predictions
from plait.interfaces.task import Statistics
from plait.metrics import MetricAccumulator

PER_TOKEN = ("perplexity", "loss")
"""The suffixes of the metrics whose scale depends on the tokenizer."""
USUAL_LIMITS = {"perplexity": (1, math.inf), "loss": (0, math.inf)}
"""By suffix, the range of a metric that declares none."""
ROUNDING = 1e-6


@dataclass(frozen=True)
class _ScoredArm:
    result: ArmResult
    run: Components
    jobs: list[Job]
    examples: str
    """A hash of the examples that it was scored on."""
    sample: Sample
    outputs: list[Predictions]

    @cached_property
    def logs(self) -> list[RunData]:
        return [RunData(job.path) for job in self.jobs]


def compare_arms(study: StudyResult, arms: list[Arm], jobs: list[list[Job]]) -> None:
    """Fill in the scores and comparisons of the finished arms, and add the study's notes."""
    if len(study.seeds) == 1:
        study.notes.append(
            "With one seed, seed variance is unmeasured: intervals and p-values reflect only the "
            "choice of examples, and are overconfident. Use --seeds 3 or more."
        )
    if arms[0].run and arms[0].run.task.evaluation_split(study.split) is None:
        study.notes.append(
            "The task has its own evaluation sets, which are the same for any split."
        )
    scored = [
        found
        for arm, own in zip(arms, jobs, strict=True)
        if arm.run and arm.result.status == "done"
        if (found := _score_arm(arm, own, study))
    ]
    _compare_with_baseline(study, arms, scored)
    study.notes += _overlap_notes(scored, study.split)


def _compare_with_baseline(study: StudyResult, arms: list[Arm], scored: list[_ScoredArm]) -> None:
    by_id = {id(arm.result): arm for arm in scored}
    # Where the learning rate is an axis, other variants are judged against the baseline's best.
    curves = rate_curves(study)
    best = by_id.get(id(curves[0].best)) if len(curves) > 1 else None
    swept = {id(arm) for curve in curves[1:] for arm in curve.arms.values()}
    baseline = by_id.get(id(arms[0].result))
    if not (reference := baseline or best):
        study.notes.append(
            "The baseline failed, so there is nothing to compare with."
            if arms[0].result.status != "done"
            else "That is the baseline, so nothing is compared. Put another arm first."
        )
        return
    others = [arm for arm in scored if arm is not reference]
    for arm in others:
        if arm.examples != reference.examples:
            study.notes.append(
                f"{arm.result.name} was scored on other examples than the baseline, which accounts "
                "for part of the difference."
            )
        elif warning := _scale_warning(arm.run, reference.run, study.metric):
            study.notes.append(f"{arm.result.name} {warning}")

    scale = Scale(_limits(scored, study.metric), study.higher_is_better)
    _describe_learning(study, scored, scale)
    contests = [_contest(arm, reference, study, scale) for arm in others]
    for arm, difference in zip(others, _differences(contests), strict=True):
        if baseline:
            arm.result.delta, arm.result.interval = difference.delta, difference.interval
            arm.result.p_value = difference.p_value
    if best and best is not baseline:
        contests = [
            _contest(arm, best, study, scale) if id(arm.result) in swept else contest
            for arm, contest in zip(others, contests, strict=True)
        ]
        for contest, difference in zip(contests, _differences(contests), strict=True):
            contest.arm.versus_best = difference if contest.rival is best.result else None
    study.notes += edge_notes(study)
    give_verdicts(study, contests, scale)


def _differences(contests: list[Contest]) -> list[Difference]:
    corrected = holm([each.comparison.p_value for each in contests])
    return [
        Difference(
            against=each.rival.name,
            delta=each.comparison.delta,
            interval=each.comparison.interval,
            p_value=p_value,
        )
        for each, p_value in zip(contests, corrected, strict=True)
    ]


def _contest(arm: _ScoredArm, rival: _ScoredArm, study: StudyResult, scale: Scale) -> Contest:
    paired = _share_weights(arm, rival)
    # Arms that share their weights have the same curves, which say nothing of their difference.
    leads = None if paired else learning.leads(arm.logs, rival.logs, study.metric, scale)
    if leads and leads.metric != study.metric:
        leads = None if _scale_warning(arm.run, rival.run, leads.metric) else leads
    return Contest(
        arm.result,
        rival.result,
        compare(arm.sample, rival.sample, paired=paired, limits=scale.limits),
        paired=paired,
        same_scale=not _scale_warning(arm.run, rival.run, study.metric),
        leads=leads,
        scored_like_trials=study.split == "valid" and len(arm.jobs) == len(study.seeds),
    )


def _limits(scored: list[_ScoredArm], metric: str) -> Limits:
    """Return the metric's lowest and highest possible scores, unless some score is outside them."""
    run = scored[0].run
    own = metric in run.task.metrics
    declared = run.task.metric_ranges if own else MetricAccumulator(run.model).ranges()
    usual = [limits for suffix, limits in USUAL_LIMITS.items() if metric.endswith(suffix)]
    low, high = declared.get(metric, next(iter(usual), UNLIMITED))
    scores = [score for arm in scored for score in arm.result.scores]
    within = low - ROUNDING <= min(scores) and max(scores) <= high + ROUNDING
    return (float(low), float(high)) if within else UNLIMITED


def _describe_learning(study: StudyResult, scored: list[_ScoredArm], scale: Scale) -> None:
    """Fill in whether each arm learned, and how often and how soon it solved the task."""
    study.solved_at = scale.solved_at([score for arm in scored for score in arm.result.scores])
    for arm in scored:
        result = arm.result
        result.learned = learning.has_learned(
            arm.run, arm.logs, arm.outputs, study.metric, result.scores, scale
        )
        if study.solved_at is not None:
            result.share_solved = fmean(map(scale.solves, result.scores))
            steps = learning.steps_to_solve(arm.logs, study.metric, study.split, scale)
            result.steps_to_solve = steps if result.share_solved else None


def _overlap_notes(scored: list[_ScoredArm], split: str) -> list[str]:
    """Return a note for each distinct count of held-out examples that were trained on."""
    names = defaultdict(list)
    for arm in scored:
        scores = arm.jobs[0].folder.scores()[split]
        if sentence := describe_overlap(scores, split):
            names[sentence].append(arm.result.name)
    return [
        sentence if len(own) == len(scored) else f"For {'; '.join(own)}: {sentence}"
        for sentence, own in names.items()
    ]


def _score_arm(arm: Arm, jobs: list[Job], study: StudyResult) -> _ScoredArm | None:
    """Fill in one arm's scores and costs. Return None, with a note, if it cannot be compared.

    `jobs` holds each seed's folds in turn. A seed's score is the mean over them, by their sizes.
    """
    result, run, folds = arm.result, arm.folds[0], len(arm.folds)
    outputs = [Predictions.read(job.folder.outputs_file(study.split)) for job in jobs]
    if not jobs[0].by_loss and any(study.metric not in each.statistics for each in outputs):
        result.status = "failed"
        result.reason = f"it has no {study.metric}. Delete its runs' outputs/ to score them again."
        return None
    result.parameters = count_parameters(run)
    result.train_seconds = fmean(job.folder.training_seconds() for job in jobs)
    result.examples_per_second = fmean(len(each.records) / each.seconds for each in outputs)

    by_fold = [
        _statistics(own, jobs[n::folds], outputs[n::folds], study.metric)
        for n, own in enumerate(arm.folds)
    ]
    counts = [statistics[0].shape[0] for statistics, _ in by_fold]
    shares = np.divide(counts, sum(counts))
    scores = [[score(rows.sum(0)) for rows in statistics] for statistics, score in by_fold]
    result.scores = (shares @ np.array(scores, dtype=float)).tolist()
    result.mean = sum(result.scores) / len(result.scores)
    if not math.isfinite(result.mean):
        state = "infinite" if math.isinf(result.mean) else "undefined"
        study.notes.append(f"{result.name} is not compared: its {study.metric} is {state}.")
        return None
    result.spread = stdev(result.scores) if len(result.scores) > 1 else None
    if sum(counts) < 2 and not result.spread:
        study.notes.append(
            f"{result.name} is not compared: one example and no spread over seeds leave its "
            "uncertainty unknown."
        )
        return None

    samples, examples, result.examples, result.groups = [], "", sum(counts), 0
    for own, first, count, fold in zip(arm.folds, outputs, counts, by_fold, strict=False):
        # Arms that were scored on the same examples get the same resamples, and so are paired.
        examples += (key := digest([(each["input"], each["reference"]) for each in first.records]))
        if jobs[0].by_loss:
            grouped = groups_of_losses(own, study.split, count)
        else:
            grouped = groups_of_predictions(own, study.split, first)
        result.groups += len(np.unique(grouped))
        samples.append(Sample.draw(*fold, int(key, 16), grouped))
    return _ScoredArm(result, run, jobs, examples, Sample.mean(samples, shares), outputs)


def _statistics(
    run: Components, jobs: list[Job], outputs: list[Predictions], metric: str
) -> tuple[list[Statistics], Callable[[Array], float]]:
    """Return each seed's per-example statistics, and the function that scores a sum of them."""
    if metric in run.task.metrics:
        return [each.statistics[metric] for each in outputs], partial(run.task.score, metric)

    losses = [json.loads(job.losses_file.read_bytes()) for job in jobs]
    names, accumulator = list(losses[0][0]), MetricAccumulator(run.model)

    def score(totals: Array) -> float:
        return accumulator.means(dict(zip(names, totals.tolist(), strict=True)))[metric]

    return [np.array([[row[name] for name in names] for row in rows]) for rows in losses], score


def _share_weights(arm: _ScoredArm, baseline: _ScoredArm) -> bool:
    return [job.trained_in for job in arm.jobs] == [job.trained_in for job in baseline.jobs]


def _tokens(run: Components) -> set[str]:
    """Return the tokens that the model predicts."""
    tokenizer = run.tokenizers["target"]
    return set(tokenizer.pieces(range(tokenizer.vocabulary.size)))


def _scale_warning(arm: Components, baseline: Components, metric: str) -> str | None:
    per_token = metric.endswith(PER_TOKEN) or metric not in arm.task.metrics
    if per_token and _tokens(arm) != _tokens(baseline):
        return f"has a different vocabulary, so its {metric} is on another scale."
    ours, theirs = (run.recipe.to_dict()["objectives"] for run in (arm, baseline))
    if metric.endswith("loss") and ours and theirs and ours != theirs:
        return f"has different objectives, so its {metric} is on another scale."
    return None
