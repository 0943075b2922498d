"""One seed of one arm, in a folder that is named by all that it depends on."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plait.errors import PlaitError, explain
from plait.files import write_text
from plait.model.tally import Tally
from plait.recipe.recipe import Recipe
from plait.runs import fitting, preparing, storing, tokenizers
from plait.runs.feed import Feed
from plait.runs.folder import RunFolder
from plait.runs.provenance import cache_key, files_used
from plait.runs.run import Run


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    path: Path
    split: str
    by_loss: bool
    """Whether the study compares a loss, and not one of the task's metrics."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def losses_file(self) -> Path:
        """Each example's losses, which are measured only if they are what is compared."""
        return self.folder.outcome_file(f"{self.split}-losses")

    def is_done(self) -> bool:
        needed = [
            self.folder.outcome_file(self.split),
            *([self.losses_file] if self.by_loss else []),
        ]
        return self.split in self.folder.scores() and all(file.is_file() for file in needed)

    def run(self) -> None:
        run = preparing.plan(self.recipe)
        fitting.fit(run, self.folder, [self.split], sketched=True)
        if self.by_loss:
            write_text(self.losses_file, json.dumps(_losses_by_example(run, self.split)))

    def attempt(self) -> str | None:
        """Run, and return the reason if that fails."""
        try:
            self.run()
        except (Exception, SystemExit) as error:
            return str(error) if isinstance(error, PlaitError) else explain(error)
        return None


class Jobs:
    """Gives out a study's jobs. Arms that resolve to the same run get the same job.

    Changed data, a changed tokenizer or an edited part leads to another folder, so that a stale
    run is never reused, and never lost.
    """

    def __init__(self, study: Path, split: str, metric: str) -> None:
        self.runs, self.split, self.metric = study / "runs", split, metric
        self._by_key: dict[str, Job] = {}

    def of(self, name: str, sketch: Run, seeds: int) -> list[Job]:
        sketch._split(self.split)  # refuses one that the data lacks
        data = storing.data_hashes(sketch)
        preparing.learn(sketch)
        vocabulary = tokenizers.fingerprint(sketch)
        files = files_used(sketch.recipe.options)
        first, jobs = sketch.recipe.options.train.seed, []
        for seed in range(first, first + seeds):
            recipe = sketch.recipe.override({"train.seed": seed})
            key = cache_key(recipe.options, data, vocabulary, files)[:10]
            label = re.sub(r"[^\w.=]+", "-", name).strip("-.")[:60]
            path = next(self.runs.glob(f"*-{key}"), self.runs / f"{label}-seed{seed}-{key}")
            job = Job(recipe, path, self.split, by_loss=self.metric not in sketch.task.metrics)
            jobs.append(self._by_key.setdefault(key, job))
        return jobs


def _losses_by_example(run: Run, split: str) -> list[dict[str, float]]:
    feed, rows = Feed(run, run._split(split), training=False), []
    with run._scoring():
        for batch in run._prepared(feed, list(np.arange(len(feed.sizes))[:, None]), seed=0):
            tally = Tally(run.model)
            tally.add(run.model(batch), run.model.counts(batch))
            rows.append(tally.totals())
    return rows
