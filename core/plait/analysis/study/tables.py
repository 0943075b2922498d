"""A study's table: on a terminal, and as CSV, Markdown and LaTeX. Each format escapes names."""

import csv
import io
import re

from rich import box
from rich.table import Table
from rich.text import Text

from plait.analysis.study.results import ArmResult, StudyResult
from plait.analysis.study.statistics import FEW_GROUPS, significant
from plait.files import write_text
from plait.terminal import console

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's `\\`, a bracket or a star would be read as its argument
    "*": "{*}",
    "±": r"$\pm$",
    "∞": r"$\infty$",
}


def show(study: StudyResult) -> None:
    """Print the table and its footnotes."""
    out, rows = console(results=True), cells(study)
    out.width = out.width if out.is_terminal else 1000
    if sum(max(map(len, column)) + 3 for column in zip(*rows, strict=True)) <= out.width:
        out.print(_table(study, rows), soft_wrap=False)
    else:  # put the costs in a second table, so that no number is cut off
        out.print(_table(study, [row[:-3] for row in rows]), "", soft_wrap=False)
        out.print(_table(study, [row[:1] + row[-3:] for row in rows]), soft_wrap=False)
    for line in _footnotes(study):
        out.print(line)


def _table(study: StudyResult, rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(Text(rows[0][0]), overflow="fold")
    for title in rows[0][1:]:
        table.add_column(Text(title), justify="right", no_wrap=True)
    for arm, row in zip(study.arms, rows[1:], strict=True):
        table.add_row(*map(Text, row), style="bold" if significant(arm.p_value) else None)
    return table


def save(study: StudyResult) -> None:
    for suffix, render in (("csv", to_csv), ("md", to_markdown), ("tex", to_latex)):
        write_text(study.folder / f"table.{suffix}", render(study))


def to_csv(study: StudyResult) -> str:
    """Return the table as CSV, with numbers at full precision."""
    columns = [
        "mean",
        "spread",
        "delta",
        "low",
        "high",
        "p_value",
        "parameters",
        "train_seconds",
        "examples_per_second",
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["name", "status", *columns, "reason"])
    for arm in study.arms:
        values = dict(arm) | dict(zip(("low", "high"), arm.interval or (None, None), strict=True))
        # A spreadsheet would run a cell that begins like a formula.
        name, reason = (
            re.sub(r"^(?=\s*[=+\-@])", "'", each or "") for each in (arm.name, arm.reason)
        )
        writer.writerow([name, arm.status, *(values[key] for key in columns), reason])
    return text.getvalue()


def to_markdown(study: StudyResult) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]&~$#])", r"\\\1", " ".join(text.split()))

    header, *rows = ([escape(cell) for cell in row] for row in cells(study))
    rule = ["---", *["---:"] * (len(header) - 1)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    return table + "".join(f"\n{escape(line)}\n" for line in _footnotes(study))


def to_latex(study: StudyResult) -> str:
    header, *rows = (
        " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in cells(study)
    )
    notes = [f"% {' '.join(line.split())}" for line in _footnotes(study)]
    lines = [
        *notes,
        r"\begin{tabular}{lrrrrrrr}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def cells(study: StudyResult) -> list[list[str]]:
    """Return the header and a row for each arm, as text."""
    header = [
        "arm",
        study.metric,
        "difference",
        "95% interval",
        "p",
        "parameters",
        "training",
        "examples/s",
    ]
    return [header, *([arm.name, *_arm_cells(arm, study.decimals)] for arm in study.arms)]


def _arm_cells(arm: ArmResult, decimals: int) -> list[str]:
    if arm.mean is None:
        return [arm.status, *[""] * 6]
    score = f"{arm.mean:.{decimals}f}".replace("inf", "∞").replace("nan", "undefined")
    if arm.spread is not None:
        score += f" ± {arm.spread:.{decimals}f}"
    comparison = ["", "", ""]
    if arm.interval and arm.p_value is not None:
        delta, low, high = (f"{each:+.{decimals}f}" for each in (arm.delta, *arm.interval))
        p_value = "<0.001" if arm.p_value < 0.001 else f"{arm.p_value:.3f}"
        comparison = [delta, f"{low} to {high}", p_value]
    costs = [
        f"{arm.parameters:,}" if arm.parameters else "none",
        f"{arm.train_seconds:,.0f} s",
        f"{arm.examples_per_second:,.0f}",
    ]
    return [score, *comparison, *costs]


def _footnotes(study: StudyResult) -> list[str]:
    seeds = len(study.seeds)
    method = (
        f"{'Higher' if study.higher_is_better else 'Lower'} is better. On the {study.split} split, "
        + (f"mean ± standard deviation over {seeds} seeds. " if seeds > 1 else "with one seed. ")
        + "Differences are from the first arm; p is corrected for the number of comparisons."
    )
    reasons = [
        f"{arm.status.capitalize()}: {arm.name}: {arm.reason}" for arm in study.arms if arm.reason
    ]
    return [method, *filter(None, [describe_groups(study)]), *study.notes, *reasons]


def describe_groups(study: StudyResult) -> str | None:
    """Describe how the baseline's examples were grouped for the bootstrap, if they were."""
    examples, groups = study.arms[0].examples, study.arms[0].groups
    if not groups or groups == examples:
        return None
    return (
        f"The {examples:,} examples are resampled in {groups:,} groups, since those that share a "
        "document or an input are not independent."
        + (" So few groups give wide intervals: hold out more." if groups < FEW_GROUPS else "")
    )
