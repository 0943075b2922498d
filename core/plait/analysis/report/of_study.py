"""What a study's report holds."""

from dataclasses import dataclass
from typing import Any

from plait.analysis.report import axes, samples
from plait.analysis.report.axes import Axis
from plait.analysis.report.charts import Chart, Series, by_step
from plait.analysis.report.evidence import Evidence
from plait.analysis.report.heat import heat_maps
from plait.analysis.report.lengths import Scored, by_length
from plait.analysis.report.paths import Paths
from plait.analysis.report.wording import verdict
from plait.analysis.study import tables
from plait.analysis.study.results import StudyResult
from plait.analysis.study.statistics import significant

MOST_ARMS = 16
"""As many as can be told apart by colour and dash. The table holds every arm."""
MOST_SEEDS, MOST_LAYERS, MOST_HEADS = 3, 3, 4


@dataclass(frozen=True)
class Arm:
    """An arm with at least one finished run. `style` is its colour throughout the page."""

    name: str
    style: int
    seeds: list[Evidence]


def study_page(study: StudyResult, text: str | None) -> dict[str, Any]:
    paths = Paths.of_study(study)
    study = _without_paths(study, paths)
    having_runs = [arm for arm in study.arms if arm.runs]
    arms = [
        Arm(arm.name, style, [Evidence(study.folder / run) for run in arm.runs])
        for style, arm in enumerate(having_runs[:MOST_ARMS])
    ]
    failed = {arm.name for arm in study.arms if arm.status == "failed"}
    scored, records, attention = [], {}, []
    for arm in arms:
        first = arm.seeds[0]
        if outcomes := [found for seed in arm.seeds if (found := seed.outcome(study.split))]:
            records[arm.name] = outcomes[0].records
            text = text or samples.legible(outcomes[0].records)
        if first.run and arm.name not in failed:  # its surviving seeds are a biased sample
            scored.append(Scored(arm.name, arm.style, first.run.task, outcomes))
        if explanation := first.explanation(text):
            maps = heat_maps(explanation, MOST_LAYERS, MOST_HEADS)
            attention.append(explanation | {"arm": arm, "maps": maps})
        del first.run  # one model in memory at a time

    # A loss has no counts by example among the outputs, so the task's main metric stands in.
    known = list(scored[0].task.metrics) if scored else []
    metric = study.metric if study.metric in known else next(iter(known), study.metric)
    problems = [
        f"{arm.name}: {paths.shorten_message(problem)}"
        for arm in arms
        for seed in arm.seeds
        for problem in seed.problems
    ]
    if len(having_runs) > MOST_ARMS:
        problems.append(f"Only the table holds every arm. The rest shows the first {MOST_ARMS}.")
    header, *rows = tables.cells(study)
    return {
        "title": study.name,
        "study": study,
        "verdict": verdict(study),
        "groups": tables.describe_groups(study),
        "header": header,
        "rows": list(zip(study.arms, rows, strict=True)),
        "significant": significant,
        "scale": _scale(study),
        "styles": {arm.name: arm.style for arm in arms},
        "charts": _curves(arms, study.metric),
        "seeds_drawn": min(len(study.seeds), MOST_SEEDS),
        "split": study.split,
        "lengths": by_length(scored, metric),
        "samples": samples.samples(records),
        "text": text,
        "attention": attention if any(a["maps"] or "token_weights" in a for a in attention) else [],
        "problems": problems,
    }


def _without_paths(study: StudyResult, paths: Paths) -> StudyResult:
    arms = [
        arm.model_copy(
            update={
                "name": paths.shorten(arm.name),
                "reason": arm.reason and paths.shorten_message(arm.reason),
                "overrides": paths.shorten_options(arm.overrides),
                "differences": list(map(paths.shorten, arm.differences)),
            }
        )
        for arm in study.arms
    ]
    return study.model_copy(update={"arms": arms, "notes": list(map(paths.shorten, study.notes))})


def _scale(study: StudyResult) -> Axis | None:
    """The axis that all the intervals share."""
    ends = [end for arm in study.arms for end in arm.interval or ()]
    return axes.linear([0, *ends], most=4) if ends else None


def _curves(arms: list[Arm], metric: str) -> list[Chart]:
    def lines(event: str, name: str) -> list[Series]:
        return [
            Series(
                arm.name, arm.style, [seed.curve(event, name) for seed in arm.seeds[:MOST_SEEDS]]
            )
            for arm in arms
        ]

    scale = axes.fitting if metric == "perplexity" else axes.linear
    charts = [
        by_step("Training loss", "loss", lines("train", "loss")),
        by_step("Validation loss", "loss", lines("valid", "loss")),
        metric != "loss" and by_step(f"Validation {metric}", metric, lines("valid", metric), scale),
        by_step("Gradient norm", "norm before clipping", lines("train", "gradient_norm")),
    ]
    return [chart for chart in charts if chart]
