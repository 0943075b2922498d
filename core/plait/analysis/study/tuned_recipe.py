"""What `plait tune` gives: a recipe's best values, its trials, and the recipe with those values."""

import math
import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from plait.analysis.study import storage, table_formats
from plait.analysis.study.jobs import TRIALS_FOLDER
from plait.analysis.study.results import Trial
from plait.analysis.study.study import Study
from plait.checkpoint import FORMAT
from plait.config.differences import show_value
from plait.errors import PlaitError
from plait.files import write_text
from plait.run_folder import refuse_other_files

FILE, RECIPE_FILE = "tuning.json", "tuned.yaml"


class TuningResult(BaseModel):
    """What `plait.tune` returns. `recipe.override(result.tuned)` applies it."""

    format: int = FORMAT
    name: str
    metric: str
    higher_is_better: bool
    tuned: dict[str, Any]
    """The values of the best trial, by dotted key."""
    score: float | None
    """Its validation score, which flatters it, since it was chosen by that score."""
    trials: list[Trial]
    notes: list[str]
    folder: Path = Field(Path(), exclude=True)


def refuse_other_folder(folder: Path) -> None:
    written = (FILE, RECIPE_FILE) if (folder / TRIALS_FOLDER).is_dir() else ()
    refuse_other_files(folder, "search", TRIALS_FOLDER, *storage.WORKING_FOLDERS, *written)


def conclude(study: Study, *, saves: bool) -> TuningResult:
    """Return the result of a study of one arm, whose trials have run."""
    notes, [arm] = study.tuner.apply(), study.arms
    if arm.result.reason:
        raise PlaitError(arm.result.reason)
    found = arm.result
    result = TuningResult(
        name=study.result.name,
        metric=study.result.metric,
        higher_is_better=study.result.higher_is_better,
        tuned=found.tuned,
        score=next((each.score for each in found.trials if each.values == found.tuned), None),
        trials=found.trials,
        notes=notes,
        folder=study.folder,
    )
    if saves:
        assert arm.prepared is not None
        write_text(study.folder / RECIPE_FILE, arm.prepared.recipe.to_yaml())
        write_text(study.folder / FILE, result.model_dump_json(indent=2) + "\n")
    return result


def show(result: TuningResult) -> None:
    """Print the trials, the best first, and the overrides that apply the best."""
    sign, keys = -1 if result.higher_is_better else 1, list(result.tuned)
    ranked = sorted(result.trials, key=lambda t: math.inf if t.score is None else sign * t.score)
    ranked.sort(key=lambda each: each.values != result.tuned)
    rows = [
        [
            "no score" if each.score is None else f"{each.score:.4g}",
            *(show_value(each.values[key]) for key in keys),
        ]
        for each in ranked
    ]
    reasons = dict.fromkeys(f"No score: {each.reason}" for each in ranked if each.reason)
    overrides = shlex.join(f"{key}={show_value(each)}" for key, each in result.tuned.items())
    notes = [*reasons, *result.notes, f"The best on the validation split: {overrides}"]
    table_formats.show([[result.metric, *keys], *rows], notes, bold=[0])
