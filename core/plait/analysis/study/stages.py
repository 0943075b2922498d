"""The earlier stages of a study's pipelines, each trained once for all the arms that need it."""

from collections import defaultdict
from pathlib import Path

from plait import fingerprints, fit, prepare
from plait.analysis.study.naming import Folders
from plait.analysis.study.precision import common_precision, train_in
from plait.components import Components
from plait.config.config import Config
from plait.data.cache import digest
from plait.fingerprints import files_used
from plait.run_folder import RunFolder
from plait.terminal import console

FOLDER = "stages"


class Stages:
    """A folder is named by all that its stage depends on. Unless `trains`, none is filled."""

    def __init__(self, study: Path, *, trains: bool) -> None:
        self.folders, self.trains = Folders(study.absolute() / FOLDER), trains
        self._met: dict[str, Path | None] = {}
        self._versions: defaultdict[str, list[tuple[Components, Path]]] = defaultdict(list)

    def before(self, recipe: Config) -> Config | None:
        """`recipe` with its earlier stages trained, or None if one is not and may not be."""
        trained = {}
        for name in prepare.untrained_stages(recipe):
            stage = recipe.context.earlier[name]
            assert isinstance(stage, Config)
            if (ready := self.before(stage)) is None:
                return None
            if (key := digest(ready.to_dict())) not in self._met:
                self._met[key] = self._train(ready)
            if (path := self._met[key]) is None:
                return None
            trained[name] = str(path)
        return recipe.with_trained_stages(trained)

    def _train(self, stage: Config) -> Path | None:
        run = prepare.validate(stage)
        read = run.fingerprints(), files_used(stage.options)
        prepare.fit_to_corpus(run)
        path = self.folders.of(
            stage.name, stage.options, read, fingerprints.vocabulary_hash(run.tokenizers)
        )
        # Where arms differ in a stage, its versions are compared, and so need one number type.
        self._versions[stage.name].append((prepare.validate(stage), path))
        precision = common_precision(self._versions[stage.name])
        if not _is_done(folder := RunFolder(path)):
            if not self.trains:
                return None
            console().print(f"Stage {path.name}, for every arm that needs it", style="bold")
            train_in(run, precision)
            fit.fit(run, folder, ["valid"], initialized=False)
        return path


def _is_done(folder: RunFolder) -> bool:
    """A kill may have come after the weights were final, and before the clearing or scoring."""
    manifest = folder.manifest()
    if manifest is None or manifest.status != "finished" or folder.checkpoints.exists():
        return False
    return "valid" in folder.scores() or "valid" not in manifest.data
