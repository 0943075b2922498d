"""A study's results, as `study.json` stores it."""

import json
import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from plait.checkpoint import FORMAT, migrate
from plait.errors import PlaitError
from plait.files import write_text

FILE = "study.json"


class Trial(BaseModel):
    """One whole run of a hyperparameter search, scored on the validation split."""

    values: dict[str, Any]
    """The values that it tried, by dotted key."""
    score: float | None = None
    """None if it failed or diverged."""
    reason: str | None = None
    """Why it has no score."""
    run: str
    """Its folder, relative to the study's."""


class ArmResult(BaseModel):
    """The result of one arm. A field is None if it could not be computed."""

    model_config = ConfigDict(ser_json_inf_nan="strings")  # JSON has no number for infinity

    name: str
    status: Literal["planned", "done", "failed", "skipped"] = "planned"
    reason: str | None = None
    """Why it failed or was skipped."""
    overrides: dict[str, Any] = {}
    differences: list[str] = []
    """The options that differ from the baseline's resolved recipe."""
    matched: dict[str, Any] = {}
    """The values that were solved for, so that the arm has the baseline's budget."""
    tuned: dict[str, Any] = {}
    """The values of the best trial, which every seed was trained with. Empty if it is untuned."""
    trials: list[Trial] = []
    runs: list[str] = []
    """The folders of the finished runs, one for each seed, relative to the study's folder."""
    scores: list[float] = []
    mean: float | None = None
    spread: float | None = None
    """The standard deviation over seeds."""
    delta: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% confidence interval of `delta`. It is not corrected for multiple comparisons."""
    p_value: float | None = None
    """The p-value of `delta`, corrected for multiple comparisons."""
    examples: int | None = None
    groups: int | None = None
    """The independent groups, such as documents, that the `examples` were resampled in."""
    parameters: int | None = None
    flops: int | None = None
    """The floating-point operations of training one run, forward and backward."""
    train_seconds: float | None = None
    examples_per_second: float | None = None


class StudyResult(BaseModel):
    """What `plait.ablate` returns. The first arm is the baseline."""

    model_config = ArmResult.model_config

    format: int = FORMAT
    name: str
    metric: str
    higher_is_better: bool
    split: str
    seeds: list[int]
    arms: list[ArmResult]
    notes: list[str] = []
    folder: Path = Field(Path(), exclude=True)

    @property
    def decimals(self) -> int:
        """The decimals to show. Small values, such as losses and correlations, get one more."""
        means = [abs(arm.mean) for arm in self.arms if arm.mean is not None]
        return 2 if any(10 <= mean < math.inf for mean in means) else 3

    def write(self) -> None:
        write_text(self.folder / FILE, self.model_dump_json(indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "StudyResult":
        file = folder / FILE
        try:
            result = cls.model_validate(migrate("study", json.loads(file.read_bytes()), file))
        except (OSError, ValueError, RecursionError) as error:
            raise PlaitError(
                "is damaged. Run the study again: its runs are kept.", file=file
            ) from error
        return result.model_copy(update={"folder": folder})
