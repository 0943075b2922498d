"""A study's verdict, as `study.json` stores it."""

import json
import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from plait.checkpoint import FORMAT, migrate
from plait.errors import PlaitError
from plait.files import write_text

FILE = "study.json"


class ArmResult(BaseModel):
    """One variant. Figures are None where there is nothing to compute them from."""

    model_config = ConfigDict(ser_json_inf_nan="strings")  # JSON has no number for infinity

    name: str
    status: Literal["planned", "done", "failed", "skipped"] = "planned"
    reason: str | None = None
    """Why it failed or was skipped."""
    overrides: dict[str, Any] = {}
    differences: list[str] = []
    """From the baseline's resolved recipe."""
    runs: list[str] = []
    """The finished runs, a seed each, as folders relative to the study's."""
    scores: list[float] = []
    mean: float | None = None
    spread: float | None = None
    """The standard deviation over seeds."""
    delta: float | None = None
    interval: tuple[float, float] | None = None
    """95% for `delta`, over seeds and examples, not corrected for the number of comparisons."""
    p_value: float | None = None
    """Corrected for the number of comparisons."""
    examples: int | None = None
    groups: int | None = None
    """The independent groups, such as documents, that the `examples` were resampled in."""
    parameters: int | None = None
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
        """Small figures, such as losses and correlations, are shown with one more."""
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
