"""Opens a RUN."""

import torch

from plait.config.layering import Overrides
from plait.config.recipe import Recipe
from plait.errors import PlaitError
from plait.interfaces import Importer, Task
from plait.messages import notice
from plait.runs import allowance, assembly, identity, lending, sources, tokenizers, weights
from plait.runs.folder import RunFolder
from plait.runs.provenance import parts_used
from plait.runs.run import Run

_FIXED_BY_TRAINING = (
    "tokenizer",
    "target_tokenizer",
    "model",
    "init",
    "features",
    "freeze",
    "objectives",
    "train",
)


def load(source: str, overrides: Overrides = (), *, body: bool = False) -> Run:
    """With `body`, an imported run may come without its heads."""
    if importer := sources.importer_of(source):
        run = _import(importer, overrides, body)
    else:
        run = _open(sources.folder_of(source), overrides)
    run.model.eval()
    return run


def _import(importer: Importer, overrides: Overrides, body: bool) -> Run:
    # Nothing was trained for a task here, so any task that the weights can serve may be named.
    stored = sources.imported_recipe(importer)
    stored = lending.lent(stored, overrides) or stored
    run = _begin(stored, overrides, importer.source, any_task=True)
    importer.prepare(run)
    with allowance.within(importer.stored_bytes(), importer.source):
        assembly.materialise(run)
    weights.fill(run.model, importer.body(run) if body else importer.weights(run), importer.source)
    return run


def _open(folder: RunFolder, overrides: Overrides) -> Run:
    manifest, size = sources.trained_manifest(folder), folder.size()
    stored = folder.recipe(manifest)
    if stored.options.precision == "fp16" and not torch.accelerator.is_available():
        stored = stored.override({"precision": "auto"})
    if lent := lending.lent(stored, overrides):
        return _borrow(folder, size, _begin(lent, overrides, folder.path, any_task=True))
    run = _begin(stored, overrides, folder.path, any_task=False)
    tokenizers.load(run, folder.path)
    run.task.learned = folder.learned()
    with allowance.within(size, folder.recipe_file):
        assembly.materialise(run)
    weights.fill(run.model, weights.read(folder.weights_file)[0], folder.weights_file)
    run.folder, run.scores = folder.path, folder.scores()
    before, after = stored.to_dict()["data"], run.recipe.to_dict()["data"]
    run._trained_on = {
        split: fingerprint
        for split, fingerprint in manifest.data.items()
        if split == "train" or before[split] == after[split]
    }
    if manifest.status != "finished":
        notice(f"{folder.path} has not finished training; these are its best weights so far.")
    if edited := identity.edited(manifest.parts, parts_used(run.recipe.options)):
        notice(f"The source of {', '.join(edited)} has been edited since this run was trained.")
    return run


def _borrow(folder: RunFolder, size: int, run: Run) -> Run:
    tokenizers.load(run, folder.path)
    with allowance.within(size, folder.recipe_file):
        assembly.materialise(run)
    stored = weights.read(folder.weights_file)[0]
    weights.fill(run.model, lending.needed(stored, run.model), folder.weights_file)
    return run


def _begin(stored: Recipe, overrides: Overrides, source: object, *, any_task: bool) -> Run:
    recipe = stored.override(overrides)
    before, after = stored.to_dict(), recipe.to_dict()
    task = stored.options.task.part
    assert task is not None and issubclass(task, Task)
    same_task = before["task"]["type"] == after["task"]["type"]
    fixed = [name for name in _FIXED_BY_TRAINING if before[name] != after[name]]
    if any_task and not same_task:
        fixed = [name for name in fixed if name not in ("objectives", "train")]
    else:
        names = ("type", *task.fixed)
        fixed += [f"task.{n}" for n in names if before["task"][n] != after["task"].get(n)]
    if fixed:
        raise PlaitError(
            f"`{fixed[0]}` was fixed by training. Train a new run to change it.", file=source
        )
    with recipe._locating():
        return Run(recipe)
