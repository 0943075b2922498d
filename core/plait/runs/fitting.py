"""Takes a folder from empty, or half trained, to trained and scored."""

from collections.abc import Sequence

import torch

from plait.distributed import leading
from plait.errors import PlaitError
from plait.files import remove
from plait.messages import notice
from plait.runs import feed, identity, leakage, preparing, storing, weights
from plait.runs.claiming import locked
from plait.runs.folder import RunFolder
from plait.runs.manifest import Manifest
from plait.runs.provenance import files_used
from plait.runs.run import Run
from plait.training import divergence


@torch.inference_mode(False)  # which also undoes a caller's `no_grad`
def fit(run: Run, folder: RunFolder, splits: Sequence[str], *, sketched: bool) -> None:
    """Do what is missing, and score those of `splits` that exist.

    A `sketched` run has no tokenizers or weights yet. Any other trains from its weights.
    """
    _ = run.device  # a missing GPU, like a folder that is taken, is reported before data is read
    leading.processes(run)
    if stored := folder.manifest():
        storing.refuse_other_recipe(run, folder, stored)
    run._trained_on = storing.data_hashes(run)
    if not stored and "test" in run._trained_on:
        leakage.refuse_copy_of_train(run)
    manifest = _prepare(run, sketched)
    splits = _labelled(run, splits)

    with locked(folder.path):
        if stored := folder.manifest():  # again, now that no other process can be writing
            storing.refuse_other_recipe(run, folder, stored)
            if run.folder == folder.path and stored.status == "training":
                manifest.start = stored.start  # this very object was interrupted here
            storing.take_up(run, folder, stored, manifest)
        else:
            storing.begin(run, folder, stored := manifest)
        run.folder, run.scores = folder.path, {}
        with feed.settled(run):
            if stored.status == "finished":
                notice(f"{folder.path} is already trained.")
                weights.fill(run.model, weights.read(folder.weights_file)[0], folder.weights_file)
            else:
                with run._alone():
                    _train(run, folder, stored)
                storing.finish(run, folder)
            remove(folder.checkpoints)
            run.model.eval()
            # A standalone task would give every split the same scores.
            present = splits[-1:] if run.task.standalone else manifest.data
            _score(run, folder, [split for split in splits if split in present])


def _labelled(run: Run, splits: Sequence[str]) -> list[str]:
    """Return `splits` without a test split whose labels are hidden, as a benchmark's often are."""
    for name in ("valid", "test"):
        if name not in run._trained_on or run.task.standalone:
            continue
        with run.recipe._locating():
            try:
                if run.task.is_labelled(run.rows(name)):
                    continue
            except PlaitError as error:
                raise run.recipe.options.data.refuse(name, str(error)) from error
            if name == "valid" or list(splits) == ["test"]:
                raise run.recipe.options.data.refuse(
                    name, "no record has a label, so none can be scored. Give labelled records."
                )
        notice("data.test has no labels, so it will not be scored. `plait predict` answers it.")
        return [each for each in splits if each != name]
    return list(splits)


def _train(run: Run, folder: RunFolder, stored: Manifest) -> None:
    # Measured when resuming too, so that cached features come from the same batches as before.
    loss = divergence.training_loss(run)
    if stored.initial_loss is None:
        folder.update_manifest(initial_loss=loss)
    run._trainer.fit(run)
    divergence.check(run)


def _score(run: Run, folder: RunFolder, splits: Sequence[str]) -> None:
    """A trainer that has just scored a split leaves its outputs, and its figures in `scores`."""
    fresh, run.scores = run.scores, folder.scores()
    for split in splits:
        outputs = folder.outcome_file(split)
        stored = split in run.scores and outputs.is_file() and not folder.changed(outputs)
        if stored and split not in fresh:
            continue
        scores, outcome = (fresh[split], None) if split in fresh else run._evaluate(split)
        run.scores[split] = scores | leakage.overlap(run, split)
        with folder.writing(outputs, folder.scores_file):
            if outcome:
                outcome.write(outputs)
            folder.write_scores(run.scores)


def _prepare(run: Run, sketched: bool) -> Manifest:
    manifest = storing.describe(run)
    manifest.data = run._trained_on
    manifest.files = files_used(run.recipe.options)
    if sketched:
        preparing.complete(run)
    else:
        preparing.survey(run)  # it may have been loaded, or given other parts
        manifest.start = weights.digest(weights.weights_of(run.model))
    manifest.tokenizers = identity.vocabulary(run)
    return manifest
