"""Lets arms that differ only in how they answer share one trained model."""

import shutil

from plait import saving
from plait.components import Components
from plait.config.options import RecipeOptions
from plait.errors import PlaitError
from plait.files import atomic, write_text
from plait.fingerprints import files_used
from plait.run_folder import LOCK, RunFolder

_NOT_TRAINING = ("outputs", "scores.json", "report.html", "checkpoints", LOCK)


def training_of(options: RecipeOptions) -> RecipeOptions:
    """The recipe less the sections that no update of the weights depends on."""
    return options.model_copy(update={"search": None, "combine": None})


def borrow(run: Components, lender: RunFolder, folder: RunFolder) -> None:
    """Make the new `folder` a finished run of `run`'s recipe, with `lender`'s weights."""
    manifest = lender.manifest()
    if manifest is None or manifest.status != "finished":
        raise PlaitError(f"it shares the training of {lender.path.name}, which failed.")
    own = {"parts": saving.new_manifest(run).parts, "files": files_used(run.recipe.options)}
    with atomic(folder.path) as partial:
        shutil.copytree(lender.path, partial, ignore=shutil.ignore_patterns(*_NOT_TRAINING))
        copy = RunFolder(partial)
        copied = {k: v for k, v in manifest.checksums.items() if (partial / k).exists()}
        manifest.model_copy(update=own | {"checksums": copied}).write(copy.manifest_file)
        with copy.writing(copy.recipe_file):
            write_text(copy.recipe_file, run.recipe.to_yaml())
