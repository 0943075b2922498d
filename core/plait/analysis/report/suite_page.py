"""The content of a suite's report, which sums its studies up and links to their own reports."""

import base64
from typing import Any

from plait.analysis.report.paths import Paths
from plait.analysis.study import suite_tables
from plait.analysis.study.suite import SuiteResult


def suite_page(suite: SuiteResult, report_file: str) -> dict[str, Any]:
    paths = [Paths.of_study(each) for each in suite.studies]

    def shorten(text: str) -> str:
        for each in paths:
            text = each.shorten(text)
        return paths[0].shorten_message(text) if paths else text

    figure = suite.folder / f"{suite_tables.FIGURE}.svg"
    findings = suite_tables.findings(suite)
    return {
        "title": suite.name,
        "problems": [],
        "baseline": shorten(suite.arms[0].name),
        "findings": [*map(shorten, findings)],
        "tables": [[[*map(shorten, row)] for row in each] for each in suite_tables.tables(suite)],
        "notes": [*map(shorten, suite_tables.footnotes(suite)[len(findings) :])],
        "figure": figure.is_file() and base64.b64encode(figure.read_bytes()).decode(),
        "links": [
            (
                shorten(each.name),
                f"{each.folder.relative_to(suite.folder).as_posix()}/{report_file}",
            )
            for each in suite.studies
        ],
    }
