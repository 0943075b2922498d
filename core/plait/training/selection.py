"""Validates, remembers the weights worth keeping, and picks the final ones."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from plait.errors import PlaitError
from plait.files import remove
from plait.messages import notice
from plait.runs import weights
from plait.runs.folder import RunFolder
from plait.runs.outcome import Outcome
from plait.training.divergence import not_finite
from plait.training.gradient import GradientTrainer
from plait.training.progress import Progress

if TYPE_CHECKING:
    from plait.runs.run import Run


@dataclass(frozen=True)
class Validation:
    scores: dict[str, Any]
    outcome: Outcome | None
    """Each example's answer, unless only the losses were measured."""


class Selection:
    def __init__(self, run: "Run", trainer: GradientTrainer, folder: RunFolder) -> None:
        self.run, self.folder = run, folder
        self.metric, self.higher_is_better = trainer.metric(run)
        self.average = trainer.options.average
        # Held-out loss says little of a standalone task's scores, so it picks only when asked to.
        asked = trainer.options.metric or trainer.options.patience
        self.keeps_last = run.task.standalone and not asked
        self._best: Validation | None = None  # unless it was made in an earlier sitting

    def validate(self) -> Validation:
        """Decoding is slow, so it is skipped where a loss picks the best weights."""
        if self.metric in self.run.task.metrics:
            return Validation(*self.run._evaluate("valid"))
        return Validation(self.run._losses("valid"), None)

    def record(self, progress: Progress, validation: Validation) -> None:
        scores = validation.scores
        if not math.isfinite(scores["loss"]):
            raise not_finite(progress.step)
        best = None if self.keeps_last else progress.best
        improved = best is None or self._beats(scores, best["scores"])
        current = weights.weights_of(self.run.model)
        if improved or self.average > 1:
            weights.write(self._snapshot(progress.step), current)
        if improved:
            weights.write(self.folder.weights_file, current)
            self._best = validation
        # Every checkpoint holds these, so details such as a confusion matrix are left out.
        kept = {name: scores[name] for name in (self.metric, "loss")}
        progress.validations.append({"step": progress.step, "scores": kept, "improved": improved})
        # Either checkpoint on disk may be resumed from, and they lag by up to two validations.
        lagging = [replace(progress, validations=progress.validations[:end]) for end in (-2, -1)]
        needed = {file for each in (progress, *lagging) for file in self._needed(each)}
        for file in set(self.folder.checkpoints.glob("weights-*.safetensors")) - needed:
            remove(file)

    def finish(self, progress: Progress) -> None:
        """Leave the best weights in the model, and their validation in `run.scores` if known."""
        assert progress.best is not None
        recent = self._recent(progress)
        final = self._try_average(recent, progress.best["scores"]) if len(recent) > 1 else None
        if final is None:
            final = self._best
            self._load(progress.best["step"])
        # The final scores include any combination, and a standalone task has them for one split.
        apart = self.run.recipe.options.combine or self.run.task.standalone
        if final and final.outcome and not apart:
            final.outcome.write(self.folder.outcome_file("valid"))
            self.run.scores["valid"] = final.scores

    def _load(self, step: int) -> None:
        try:
            best, _ = weights.read(file := self._snapshot(step))
        except PlaitError:
            notice(f"{file} is damaged, so its copy in {self.folder.weights_file} is used.")
            best, _ = weights.read(file := self.folder.weights_file)
        weights.fill(self.run.model, best, file)

    def _try_average(self, files: list[Path], best: dict[str, Any]) -> Validation | None:
        try:
            weights.fill(self.run.model, _mean(files), files[-1])
        except PlaitError as error:
            notice(f"The weights cannot be averaged, so the best are used. {error}")
            return None
        validation = self.validate()
        kept = self._beats(validation.scores, best)
        notice(
            f"The average of the last {len(files)} validations' weights has {self.metric} "
            f"{validation.scores[self.metric]:.2f} against {best[self.metric]:.2f}, so it is "
            + ("kept." if kept else "not used.")
        )
        return validation if kept else None

    def _beats(self, scores: dict[str, Any], best: dict[str, Any]) -> bool:
        """The loss breaks a tie, as when BLEU is still 0 or already 100."""
        sign = 1 if self.higher_is_better else -1
        new, old = ((sign * each[self.metric], -each["loss"]) for each in (scores, best))
        return new > old

    def _needed(self, progress: Progress) -> list[Path]:
        best = [self._snapshot(progress.best["step"])] if progress.best else []
        return best + self._recent(progress)

    def _recent(self, progress: Progress) -> list[Path]:
        return [self._snapshot(each["step"]) for each in progress.validations[-self.average :]]

    def _snapshot(self, step: int) -> Path:
        return self.folder.checkpoints / f"weights-{step:09d}.safetensors"


def _mean(files: list[Path]) -> dict[str, Tensor]:
    total = weights.read(files[-1])[0]  # integer buffers keep their latest values
    real = [name for name, tensor in total.items() if tensor.is_floating_point()]
    for file in files[:-1]:
        other = weights.read(file)[0]
        total |= {name: total[name] + other[name] for name in real}
    return total | {name: total[name] / len(files) for name in real}
