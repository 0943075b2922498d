"""Lets arms that differ only in how they answer share one trained model."""

import shutil

from plait.config.options import RecipeOptions
from plait.errors import PlaitError
from plait.files import atomic, write_text
from plait.runs import storing
from plait.runs.claiming import LOCK
from plait.runs.folder import RunFolder
from plait.runs.provenance import files_used
from plait.runs.run import Run

_NOT_TRAINING = ("outputs", "scores.json", "report.html", "checkpoints", LOCK)


def training_of(options: RecipeOptions) -> RecipeOptions:
    """The recipe less the sections that no update of the weights depends on."""
    return options.model_copy(update={"search": None, "combine": None})


def borrow(run: Run, lender: RunFolder, folder: RunFolder) -> None:
    """Make the new `folder` a finished run of `run`'s recipe, with `lender`'s weights."""
    manifest = lender.manifest()
    if manifest is None or manifest.status != "finished":
        raise PlaitError(f"it shares the training of {lender.path.name}, which failed.")
    own = {"parts": storing.describe(run).parts, "files": files_used(run.recipe.options)}
    with atomic(folder.path) as partial:
        shutil.copytree(lender.path, partial, ignore=shutil.ignore_patterns(*_NOT_TRAINING))
        copy = RunFolder(partial)
        copied = {k: v for k, v in manifest.checksums.items() if (partial / k).exists()}
        manifest.model_copy(update=own | {"checksums": copied}).write(copy.manifest_file)
        with copy.writing(copy.recipe_file):
            write_text(copy.recipe_file, run.recipe.to_yaml())
