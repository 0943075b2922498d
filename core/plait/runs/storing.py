"""Puts a run into a folder, and decides whether a folder's run is the same one."""

from importlib import metadata
from pathlib import Path
from typing import Any

from plait.config.differences import differences
from plait.config.starting import TOKENIZERS
from plait.config.yaml_io import to_yaml
from plait.data.options import SPLITS
from plait.errors import PlaitError
from plait.files import remove, write_text
from plait.messages import notice
from plait.runs import assembly, changes, identity, preparing, tokenizers, weights
from plait.runs.claiming import locked
from plait.runs.folder import RunFolder
from plait.runs.manifest import PLAIT, Manifest
from plait.runs.provenance import parts_used
from plait.runs.run import Run


def describe(run: Run) -> Manifest:
    versions = {package: metadata.version(package) for package in (PLAIT, "torch")}
    return Manifest(status="training", versions=versions, parts=parts_used(run.recipe.options))


def data_hashes(run: Run) -> dict[str, str]:
    """Reads every split, so that a bad test file is found before training and not after."""
    with run.recipe._locating():
        splits = {name: run._corpus.split(name) for name in SPLITS}
    return {name: split.fingerprint for name, split in splits.items() if split is not None}


def begin(run: Run, folder: RunFolder, manifest: Manifest) -> None:
    """Write all but the weights. The manifest comes first, to mark what a kill leaves as ours."""
    manifest.write(folder.manifest_file)
    write_recipe(run, folder)
    with folder.writing(folder.learned_file, *(folder.path / name for name in TOKENIZERS)):
        tokenizers.save(run, folder.path)
        folder.write_learned(run.task.learned)
    if run._extractor is not None:
        remove(folder.features)
        save(run._extractor.backbone, folder.features)


def write_recipe(run: Run, folder: RunFolder) -> None:
    """A pipeline's stages name each other by relative paths, so that they can move together."""
    home = folder.path.absolute().parent
    earlier = (each for each in run.recipe._setting.earlier.values() if isinstance(each, str))
    beside = {each: f"../{Path(each).name}" for each in earlier if Path(each).parent == home}

    def relative(value: object) -> Any:
        if isinstance(value, dict):
            return {key: relative(each) for key, each in value.items()}
        if isinstance(value, list):
            return [relative(each) for each in value]
        return beside.get(value, value) if isinstance(value, str) else value

    with folder.writing(folder.recipe_file):
        write_text(folder.recipe_file, to_yaml(relative(run.recipe.to_dict())))


def finish(run: Run, folder: RunFolder) -> None:
    weights.write(folder.weights_file, weights.weights_of(run.model))
    folder.update_manifest(status="finished")


def save(run: Run, path: Path) -> None:
    changes.adopt(run)
    weights.refuse_nan(weights.weights_of(run.model))
    folder = RunFolder(path)
    folder.manifest()  # before locking, which would leave a file in someone else's folder
    with locked(folder.path):
        if folder.manifest():
            raise PlaitError("already holds a run. Name another folder, or delete it.", file=path)
        manifest = describe(run).model_copy(update={"data": run._trained_on})
        begin(run, folder, manifest)
        finish(run, folder)


def refuse_other_recipe(run: Run, folder: RunFolder, stored: Manifest) -> None:
    _refuse(folder, differences(folder.recipe(stored).options, run.recipe.options))


def take_up(run: Run, folder: RunFolder, stored: Manifest, current: Manifest) -> None:
    """Make `run` ready to go on from what the locked folder holds, unless that is another run."""
    release = identity.other_release(stored.parts, current.parts)
    resumes = stored.status == "finished" or any(folder.checkpoints.glob("step-*"))
    if release and resumes:  # which may have learned other tokens or labels from the same text
        refuse_other_inputs(folder, stored, current.model_copy(update={"tokenizers": None}))
        notice(f"{folder.path} was begun by Plait {release}, and is taken up as it stands.")
        fitted = tokenizers.fingerprint(run), run.task.learned
        tokenizers.load(run, folder.path)
        run.task.learned = folder.learned()
        if (tokenizers.fingerprint(run), run.task.learned) != fitted:
            assembly.materialise(run)
            preparing.survey(run)
    else:
        refuse_other_inputs(folder, stored, current)
    for name in (folder.learned_file.name, *TOKENIZERS):
        folder.verify(folder.path / name)
    write_recipe(run, folder)  # its files may have moved
    known = [stored.versions, *stored.resumed_with]
    if stored.status == "training" and current.versions not in known:
        folder.update_manifest(resumed_with=[*stored.resumed_with, current.versions])


def refuse_other_inputs(folder: RunFolder, stored: Manifest, current: Manifest) -> None:
    found = identity.changed_code(stored.parts, current.parts)
    found += [
        f"the {name} split's content has changed"
        for name in SPLITS
        if stored.data.get(name) != current.data.get(name)
    ]
    found += [
        f"what {key} names has changed"
        for key, content in stored.files.items()
        if current.files.get(key, content) != content
    ]
    if not found and len({stored.tokenizers, current.tokenizers} - {None}) > 1:
        found.append("the tokenizer's vocabulary has changed")
    if current.start and current.start != stored.start:
        found.append("it started from other weights (seed torch before building parts by hand)")
    _refuse(folder, found)


def _refuse(folder: RunFolder, found: list[str]) -> None:
    if found:
        listed = "".join(f"\n  {change}" for change in found)
        raise PlaitError(
            f"holds a different run, which is left alone:{listed}\n"
            "Name another folder with --out, or delete this one.",
            file=folder.path,
        )
