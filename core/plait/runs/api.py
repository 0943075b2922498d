"""`plait.build`, `plait.train` and `plait.load`."""

import os
from pathlib import Path

import torch

from plait.errors import PlaitError
from plait.interfaces import Task
from plait.messages import notice
from plait.recipe.layering import Overrides
from plait.recipe.recipe import Recipe
from plait.runs import assembly, fitting, storing, tokenizers, weights
from plait.runs.folder import RunFolder
from plait.runs.run import Run

AnyPath = str | os.PathLike[str]

_FIXED_BY_TRAINING = ("tokenizer", "target_tokenizer", "model", "objectives", "train")


def build(recipe: Recipe | AnyPath) -> Run:
    """An untrained run: tokenizers fitted to the corpus, and a model with its first weights."""
    run = assembly.sketch(_as_recipe(recipe))
    tokenizers.fit(run)
    assembly.materialise(run)
    return run


def train(recipe: Recipe | Run | AnyPath, out: AnyPath | None = None) -> Run:
    """Train into the folder `out` (`runs/NAME` by default), then score the test split.

    Called again, it resumes. Given a Run, it trains that run's model as it now stands.
    """
    if isinstance(recipe, Run):
        assembly.adopt_changes(run := recipe)
    else:
        run = assembly.sketch(_as_recipe(recipe))
    path = Path("runs", run.recipe.name) if out is None else Path(out)
    fitting.fit(run, RunFolder(path), ("valid", "test"), sketched=run is not recipe)
    if "test" not in run.scores:
        notice("There is no test split. Give `data.test`, or train anew with `data.split.test`.")
    from plait import report  # which imports this module, to load runs

    report.attempt(run)
    return run


def load(run: AnyPath, overrides: Overrides = ()) -> Run:
    """Open a run folder. Overrides may change what training did not fix, such as `search`."""
    folder = RunFolder(Path(run))
    if not folder.manifest_file.is_file():
        problem = "is not a run folder" if folder.path.exists() else "no such folder"
        raise PlaitError(f"{problem}. Name the folder that `plait train` wrote.", file=run)
    manifest = folder.manifest()
    if manifest is None or not (manifest.status == "finished" or folder.weights_file.is_file()):
        raise PlaitError("has no weights yet. Run its `plait train` command again.", file=run)
    stored = folder.recipe(manifest)
    if stored.options.precision == "fp16" and not torch.accelerator.is_available():
        stored = stored.override({"precision": "auto"})
    recipe = stored.override(overrides)
    if fixed := _first_fixed_change(stored, recipe):
        raise PlaitError(
            f"`{fixed}` was fixed by training. Train a new run to change it.", file=run
        )

    with recipe._locating():
        loaded = Run(recipe)
    tokenizers.load(loaded, folder.path)
    assembly.materialise(loaded)
    weights.fill(loaded.model, weights.read(folder.weights_file)[0], folder.weights_file)
    loaded.model.eval()
    loaded.folder, loaded.scores = folder.path, folder.scores()
    before, after = stored.to_dict()["data"], recipe.to_dict()["data"]
    loaded._trained_on = {
        split: fingerprint
        for split, fingerprint in manifest.data.items()
        if split == "train" or before[split] == after[split]
    }
    if manifest.status != "finished":
        notice(f"{run} has not finished training; these are its best weights so far.")
    if edited := storing.edited_parts(manifest, storing.describe(loaded)):
        notice(f"The source of {', '.join(edited)} has been edited since this run was trained.")
    return loaded


def _first_fixed_change(stored: Recipe, changed: Recipe) -> str | None:
    before, after = stored.to_dict(), changed.to_dict()
    task = stored.options.task.part
    assert task is not None and issubclass(task, Task)
    fixed = [name for name in _FIXED_BY_TRAINING if before[name] != after[name]]
    fixed += [
        f"task.{name}" for name in task.fixed if before["task"][name] != after["task"].get(name)
    ]
    return next(iter(fixed), None)


def _as_recipe(recipe: Recipe | AnyPath) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
