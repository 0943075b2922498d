"""What may stand for a RUN: a run folder, or whatever an importer knows."""

from pathlib import Path
from typing import Any

from plait.config.recipe import Recipe
from plait.errors import PlaitError
from plait.interfaces import Importer
from plait.registry.catalog import registry
from plait.runs.folder import PIPELINE, RunFolder, last_stage
from plait.runs.manifest import Manifest


def folder_of(source: str) -> RunFolder:
    return RunFolder(last_stage(Path(source)))


def is_stored_run(source: str) -> bool:
    return folder_of(source).manifest_file.is_file()


def is_run(source: str) -> bool:
    return is_stored_run(source) or importer_of(source) is not None


def importer_of(source: str) -> Importer | None:
    if is_stored_run(source):
        return None
    importers: Any = registry().parts("importer").values()
    chosen = next((each for each in importers if each.accepts(source)), None)
    return chosen and Importer.build(chosen.Options(), source)


def imported_recipe(importer: Importer) -> Recipe:
    return Recipe.from_dict(importer.recipe(), importer.source)


def recipe_of(source: str) -> Recipe:
    """A RUN's recipe, with none of its weights read."""
    if importer := importer_of(source):
        return imported_recipe(importer)
    folder = folder_of(source)
    return folder.recipe(trained_manifest(folder))


def trained_manifest(folder: RunFolder) -> Manifest:
    """The manifest of a folder that has weights to load."""
    path = folder.path
    if not folder.manifest_file.is_file():
        known = ", ".join(registry().parts("importer"))
        problem = "no such folder"
        if (path.parent / PIPELINE).is_file():
            raise PlaitError("is not trained yet. Run the pipeline's command again.", file=path)
        if path.exists():
            problem = f"is not a run folder, nor in a format that can be imported ({known})"
        mend = "Name the folder that `plait train` wrote."
        if path.stem and (usual := Path("runs", path.stem)).is_dir() and usual != path:
            mend += f" Did you mean {usual}?"
        raise PlaitError(f"{problem}. {mend}", file=path)
    manifest = folder.manifest()
    if manifest is None or not (manifest.status == "finished" or folder.weights_file.is_file()):
        raise PlaitError("has no weights yet. Run its `plait train` command again.", file=path)
    return manifest
