"""What a run's report holds."""

from datetime import timedelta
from typing import Any

from plait.analysis.report import axes, samples
from plait.analysis.report.charts import Series, by_step
from plait.analysis.report.confusion import confusion_in
from plait.analysis.report.evidence import Evidence
from plait.analysis.report.heat import heat_maps
from plait.analysis.report.lengths import Scored, by_length
from plait.analysis.report.paths import Paths
from plait.analysis.report.word_map import word_map
from plait.config.yaml_io import to_yaml
from plait.errors import PlaitError
from plait.runs.evaluating import describe_overlap
from plait.runs.run import Run

MOST_LAYERS, MOST_HEADS = 6, 16
SPLITS = ("test", "valid")
"""In order of preference."""


def run_page(evidence: Evidence, text: str | None, recipe: dict[str, Any]) -> dict[str, Any]:
    run, folder = evidence.run, evidence.folder
    paths = Paths([folder.path], [recipe])
    scores = _scores(evidence, paths)
    split, outcome = next(
        ((name, found) for name in SPLITS if (found := evidence.outcome(name))), ("valid", None)
    )
    records = outcome.records if outcome else evidence.fresh_records()
    words = run and word_map(run)
    explanation = None if words else evidence.explanation(text or samples.legible(records))
    metrics = list(run.task.metrics) if run else []
    lengths = None
    if run and outcome and metrics and not run.task.standalone:
        lengths = by_length([Scored("this run", 0, run.task, [outcome])], metrics[0])
    return {
        "title": folder.path.resolve().name,
        "verdict": _verdict(evidence, scores),
        "overfitting": _overfitting(evidence),
        "overlaps": [own["overlap"] for own in scores.values() if own["overlap"]],
        "facts": _facts(evidence),
        "parts": _parts(run) if run else [],
        "scores": scores,
        "confusion": next((own["confusion"] for own in scores.values()), None),
        "charts": _curves(evidence, metrics),
        "split": split,
        "word_map": words,
        "lengths": lengths,
        "samples": samples.samples({"output": records}),
        "explanation": explanation,
        "maps": heat_maps(explanation, MOST_LAYERS, MOST_HEADS),
        "recipe": recipe and to_yaml(paths.shorten_options(recipe)),
        "problems": list(map(paths.shorten_message, evidence.problems)),
    }


def _scores(evidence: Evidence, paths: Paths) -> dict[str, dict[str, Any]]:
    """By split, the `examples`, the `figures`, `signatures`, and any `confusion` or `overlap`."""
    try:
        stored = evidence.folder.scores()
    except PlaitError as error:
        evidence.problems.append(str(error))
        return {}
    return {
        split: {
            "examples": own["examples"],
            "figures": {name: value for name, value in own.items() if isinstance(value, float)},
            "signatures": {
                name: paths.shorten_message(each)
                for name, each in own.get("signatures", {}).items()
            },
            "confusion": confusion_in(own),
            "overlap": describe_overlap(own, split),
        }
        for split in SPLITS
        if (own := stored.get(split))
    }


def _verdict(evidence: Evidence, scores: dict[str, dict[str, Any]]) -> str:
    for split, own in scores.items():
        for name, value in own["figures"].items():
            return f"It scores {value:.2f} {name} on the {own['examples']:,} {split} examples."
    manifest = evidence.folder.manifest()
    if manifest is None or manifest.status != "finished":
        return "It has not finished training."
    return "It has no stored scores. “plait evaluate” gives them."


def _overfitting(evidence: Evidence) -> str | None:
    losses = evidence.curve("valid", "loss")
    step, lowest = min(losses, key=lambda point: point[1], default=(0, 0))
    if not losses or losses[-1][1] <= lowest + 0.02 * abs(lowest):
        return None
    return (
        f"The validation loss was lowest at step {step:,} ({lowest:.3g}), "
        f"and rose to {losses[-1][1]:.3g} by the end."
    )


def _facts(evidence: Evidence) -> dict[str, str]:
    facts = {}
    if evidence.run:
        facts["parameters"] = f"{sum(each.numel() for each in evidence.run.model.parameters()):,}"
    if evidence.journal:
        last = evidence.journal[-1]
        facts["steps"] = f"{last['step']:,}"
        facts["epochs"] = f"{round(last['epoch'], 1):g}"
        facts["training time"] = str(timedelta(seconds=round(last["seconds"])))
    return facts


def _parts(run: Run) -> list[str]:
    stacks = [stack for stack in (run.model.encoder, run.model.decoder) if stack is not None]
    return [f"{part.name} {part.kind}" for part in (run.task, *stacks, run.tokenizers["source"])]


def _curves(evidence: Evidence, metrics: list[str]) -> list[Any]:
    def training(name: str) -> Series:
        return Series("training", 0, [evidence.curve("train", name)])

    def validation(name: str) -> Series:
        return Series("validation", 1, [evidence.curve("valid", name)])

    charts = [
        by_step("Loss", "loss", [training("loss"), validation("loss")]),
        *(by_step(f"Validation {n}", n, [validation(n)], axes.linear) for n in metrics[:1]),
        by_step("Gradient norm", "norm before clipping", [training("gradient_norm")]),
        by_step("Learning rate", "rate", [training("lr")], axes.linear),
    ]
    return [chart for chart in charts if chart]
