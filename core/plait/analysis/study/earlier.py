"""Keeps a study's results when another study is run in the same folder."""

import shutil

from plait.analysis import report
from plait.analysis.study.naming import label_of
from plait.analysis.study.results import StudyResult
from plait.data.cache import digest
from plait.errors import PlaitError
from plait.files import atomic, remove
from plait.messages import notice

FOLDER = "earlier"
RENDERED = ("table.csv", "table.md", "table.tex", report.FILE)


def keep_other_than(study: StudyResult) -> None:
    """Move the results that `study` is about to replace to `earlier/`, unless they are its own.

    The runs stay where they are, for both studies to share.
    """
    try:
        stored = StudyResult.read(study.folder)
    except PlaitError:  # the user has been told that it is damaged
        return
    if stored.arms[0].status == "planned" or _completes(study, stored):
        return
    name = f"{label_of(stored.name) or 'study'}-{digest(stored.model_dump_json())[:10]}"
    kept = study.folder / FOLDER / name
    files = [file for each in RENDERED if (file := study.folder / each).is_file()]
    if not kept.exists():
        for arm in stored.arms:
            arm.runs = [f"../../{run}" for run in arm.runs]
        with atomic(kept) as stored.folder:
            stored.write()
            for file in files:
                shutil.copyfile(file, stored.folder / file.name)
    for file in files:
        remove(file)
    notice(f"{study.folder} held another study. Its table and report are now in {kept}.")


def _completes(new: StudyResult, old: StudyResult) -> bool:
    """Whether `new` asks what `old` did, and has every run that `old` had."""

    def question(study: StudyResult) -> object:
        return study.name, study.metric, study.split, study.seeds, [a.name for a in study.arms]

    return question(new) == question(old) and all(
        set(before.runs) <= set(after.runs)
        for before, after in zip(old.arms, new.arms, strict=True)
    )
