"""One seed of one arm, in a folder that is named by all that it depends on."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plait import fingerprints, fit, prepare
from plait.analysis.study.borrowing import borrow, training_of
from plait.analysis.study.naming import Folders, label_of, number_of
from plait.analysis.study.precision import train_in
from plait.analysis.study.settings import scoring_hash
from plait.components import Components
from plait.config.config import Config
from plait.errors import PlaitError, explain
from plait.evaluate import batch_losses
from plait.files import write_text
from plait.fingerprints import cache_key, files_used
from plait.run_folder import RunFolder


@dataclass(frozen=True)
class Job:
    recipe: Config
    path: Path
    split: str
    by_loss: bool
    """Whether the study compares a loss, and not one of the task's metrics."""
    inputs: str
    """A hash of the options, code and data, as they were when the study began."""
    lender: Path | None = None
    """The run whose weights it takes, in place of training."""
    precision: str | None = None
    """The number type that it trains in, if its recipe leaves that to the hardware."""

    @property
    def trained_in(self) -> Path:
        return self.lender or self.path

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def losses_file(self) -> Path:
        """Each example's losses, which are measured only if they are what is compared."""
        return self.folder.outputs_file(f"{self.split}-losses")

    def is_done(self) -> bool:
        needed = [
            self.folder.outputs_file(self.split),
            *([self.losses_file] if self.by_loss else []),
        ]
        whole = all(file.is_file() and not self.folder.changed(file) for file in needed)
        return self.split in self.folder.scores() and whole

    def needs_training(self) -> bool:
        manifest = self.folder.manifest()
        return self.lender is None and not (manifest and manifest.status == "finished")

    def run(self) -> None:
        run = prepare.validate(self.recipe)
        if self.inputs != cache_key(run.recipe.options, *_read(run)):
            raise PlaitError("its data or code has changed since the study began. Run it again.")
        if self.lender and not self.path.exists():
            borrow(run, RunFolder(self.lender), self.folder)
        if self.needs_training():
            train_in(run, self.precision)
        fit.fit(run, self.folder, [self.split], initialized=False)
        if self.by_loss:
            write_text(self.losses_file, json.dumps(_losses_by_example(run, self.split)))

    def attempt(self) -> str | None:
        """Run, and return the reason if that fails."""
        try:
            self.run()
        except (Exception, SystemExit) as error:
            return explain(error)
        return None


class Jobs:
    """Gives out a study's jobs. Arms that resolve to the same run get the same job.

    Of those that differ only in how they answer, the first trains and the others borrow.
    """

    def __init__(self, study: Path, split: str, metric: str) -> None:
        self.folders, self.split, self.metric = Folders(study / "runs"), split, metric
        self._given: dict[tuple[str, str], Job] = {}
        self._lenders: dict[str, Job] = {}

    def of(self, name: str, sketch: Components, seeds: int) -> list[Job]:
        """`sketch` must have learned its tokenizers."""
        read, data = _read(sketch), sketch.fingerprints()
        vocabulary = fingerprints.vocabulary_hash(sketch.tokenizers)
        training_files = files_used(training_of(sketch.recipe.options))
        label = label_of(name)
        by_loss = self.metric not in sketch.task.metrics
        first, jobs = sketch.recipe.options.train.seed, []
        for seed in range(first, first + seeds):
            recipe = sketch.recipe.override({"train.seed": seed})
            inputs = cache_key(recipe.options, *read)
            if (inputs, vocabulary) not in self._given:
                training = cache_key(training_of(recipe.options), data, training_files, vocabulary)
                lender = self._lenders.get(training)
                origin = (
                    _origin(lender.recipe, number_of(lender.path)) if lender else _origin(recipe)
                )
                path = self.folders.of(
                    f"{label}-seed{seed}", recipe.options, read, vocabulary, origin
                )
                job = Job(
                    recipe, path, self.split, by_loss, inputs, lender.path if lender else None
                )
                self._given[inputs, vocabulary] = job
                self._lenders.setdefault(training, job)
            jobs.append(self._given[inputs, vocabulary])
        return jobs


def _read(run: Components) -> list[object]:
    """Hashes of all the files that it reads."""
    options = run.recipe.options
    return [run.fingerprints(), files_used(options), scoring_hash(options)]


def _origin(trainer: Config, number: int = 1) -> object:
    """Where weights come from: the search that validation picks them with, and which making."""
    search = trainer.options.search
    return [fingerprints.non_default(search), files_used(search), number] if search else number


def _losses_by_example(run: Components, split: str) -> list[dict[str, float]]:
    dataset = run.dataset(split, training=False)
    with run.inference():
        one_by_one = list(np.arange(len(dataset))[:, None])
        return batch_losses(run.model, dataset, one_by_one, run.placement)
