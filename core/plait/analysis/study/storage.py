"""A study's folder: whether it may be used, what is saved in it, and where earlier results go."""

import shutil
from contextlib import suppress
from pathlib import Path

from plait.analysis import report
from plait.analysis.report import study_figures
from plait.analysis.study import tables
from plait.analysis.study.jobs import STAGES_FOLDER, label_of
from plait.analysis.study.results import FILE, ArmResult, StudyResult
from plait.analysis.study.runner import LOGS_FOLDER
from plait.checkpoint import LaterFormat
from plait.data.cache import digest
from plait.errors import PlaitError
from plait.files import atomic, remove
from plait.messages import notice
from plait.run_folder import Manifest, refuse_other_files

ARCHIVE_FOLDER = "earlier"
RENDERED_FILES = ("table.csv", "table.md", "table.tex", report.FILE, *study_figures.FILES)
WORKING_FOLDERS = (STAGES_FOLDER, LOGS_FOLDER)
"""What may be written before the file that marks a folder as a study's."""


def refuse_other_folder(folder: Path) -> None:
    if not (folder / FILE).is_file():
        return refuse_other_files(folder, "study", *WORKING_FOLDERS)
    try:
        StudyResult.read(folder)
    except LaterFormat:
        raise
    except PlaitError as error:
        if not any(folder.glob("runs/*-seed*/manifest.json")):
            raise PlaitError(
                "is not a study's results file, and would be overwritten. Name another folder.",
                file=folder / FILE,
            ) from error
        notice(f"{folder / FILE} is damaged, so it is rebuilt from the study's runs.")


def claim(study: StudyResult) -> None:
    """Mark the folder as a study's, should the study be killed."""
    if not (study.folder / FILE).is_file():
        study.write()


def predates_tuning(study: StudyResult) -> bool:
    """Return whether the folder holds this study, as a release with no tuning began it."""
    if not (study.folder / FILE).is_file():  # it was stopped while its earlier stages trained
        return predates_sizing(study.folder)
    for folder in (study.folder, *sorted(study.folder.glob(f"{ARCHIVE_FOLDER}/*"))):
        with suppress(PlaitError):
            if (stored := StudyResult.read(folder)).name == study.name:
                return stored.predates_tuning
    return False


def predates_sizing(folder: Path) -> bool:
    """Return whether the folder has runs of a release whose training did not follow the corpus."""
    for file in (*folder.glob("runs/*/manifest.json"), *folder.glob("stages/*/manifest.json")):
        with suppress(PlaitError):
            if Manifest.read(file).predates_sizing:
                return True
    return False


def save(study: StudyResult) -> None:
    _archive_previous_results(study)
    study.write()
    tables.save(study)
    study_figures.save(study)
    report.attempt(study.folder)


def _archive_previous_results(study: StudyResult) -> None:
    """Move the stored results to `earlier/`, unless `study` only continues them.

    The runs stay where they are, and both studies share them.
    """
    try:
        stored = StudyResult.read(study.folder)
    except PlaitError:  # the user has been told that it is damaged
        return
    if stored.arms[0].status == "planned" or _continues(study, stored):
        return
    name = f"{label_of(stored.name) or 'study'}-{digest(stored.model_dump_json())[:10]}"
    archive = study.folder / ARCHIVE_FOLDER / name
    files = [file for each in RENDERED_FILES if (file := study.folder / each).is_file()]
    if not archive.exists():
        for arm in stored.arms:
            arm.runs = [f"../../{run}" for run in arm.runs]
        with atomic(archive) as stored.folder:
            stored.write()
            for file in files:
                shutil.copyfile(file, stored.folder / file.name)
    for file in files:
        remove(file)
    notice(f"{study.folder} held another study. Its table and report are now in {archive}.")


def _continues(new: StudyResult, old: StudyResult) -> bool:
    """Return whether `new` makes the same comparison as `old`, and has all of its runs."""

    def settings(study: StudyResult) -> object:
        return study.name, study.metric, study.split, study.seeds, len(study.arms)

    def same_arm(before: ArmResult, after: ArmResult) -> bool:
        # A value's spelling may change an arm's name, as 0.001 and 1e-3 do.
        respelled = "=" in before.name and before.overrides == after.overrides
        return (before.name == after.name or respelled) and set(before.runs) <= set(after.runs)

    return settings(new) == settings(old) and all(map(same_arm, old.arms, new.arms))
