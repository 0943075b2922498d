"""Fills a template and writes it."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from plait.analysis.report.evidence import Evidence
from plait.analysis.report.of_run import run_page
from plait.analysis.report.of_study import study_page
from plait.analysis.report.paths import Paths, stored_recipe
from plait.analysis.study import results
from plait.errors import PlaitError, explain
from plait.files import write_text
from plait.messages import notice
from plait.runs import api, sources
from plait.runs.folder import RunFolder, last_stage
from plait.runs.run import Run

FILE = "report.html"


def write(subject: Path | Run, text: str | None = None, out: Path | None = None) -> Path:
    """Write the report in a run's or a study's folder, or as `out`, drawing attention for `text`.

    What is missing or damaged leaves a remark in the page, in place of its section.
    """
    folder = subject.folder if isinstance(subject, Run) else last_stage(subject)
    assert folder is not None, "a run that is not stored has nowhere to put a report"
    content: dict[str, Any]
    if (folder / results.FILE).is_file():
        template, content = "study.html", study_page(results.StudyResult.read(folder), text)
    elif RunFolder(folder).manifest_file.is_file():
        evidence = Evidence(folder, subject if isinstance(subject, Run) else None)
        template, content = "run.html", run_page(evidence, text, stored_recipe(folder))
    elif sources.is_run(str(folder)):
        if out is None:
            raise PlaitError("has no run folder for a report. Add --out FILE.html.", file=folder)
        template, content = "run.html", _imported_page(str(folder), text)
    else:
        problem = "holds no run and no study" if folder.exists() else "no such folder"
        raise PlaitError(
            f"{problem}. Name a folder that `plait train` or `plait ablate` wrote.", file=folder
        )
    page = _templates().get_template(template).render(content)
    out = out or folder / FILE
    write_text(out, page.encode(errors="replace").decode())  # a lone surrogate is a "?"
    return out


def attempt(subject: Path | Run) -> Path | None:
    """`write`, at the end of work that a failure here must not cost."""
    try:
        return write(subject)
    except Exception as error:
        notice(
            "No report was written, but all else is saved. `plait report` tries again. "
            + explain(error)
        )
        return None


def _imported_page(source: str, text: str | None) -> dict[str, Any]:
    run = api.load(source)
    with tempfile.TemporaryDirectory() as empty:
        content = run_page(Evidence(Path(empty), run), text, run.recipe.to_dict())
    verdict = "It was trained elsewhere, so it has no curves and no stored scores."
    return content | {"title": Paths([], [{"from": source}]).shorten(source), "verdict": verdict}


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("plait.analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
