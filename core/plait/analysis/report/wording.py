"""A study's verdict in words."""

from typing import NamedTuple

from plait.analysis.study.results import StudyResult
from plait.analysis.study.statistics import significant


class Verdict(NamedTuple):
    headline: str
    findings: list[tuple[str, str]]
    """An arm's name, and the rest of a sentence about it."""


def verdict(study: StudyResult) -> Verdict:
    baseline, *others = study.arms
    compared = [arm for arm in others if arm.p_value is not None]
    sign = 1 if study.higher_is_better else -1
    differing = [arm for arm in compared if significant(arm.p_value)]
    differing.sort(key=lambda arm: -sign * (arm.delta or 0))
    better = [arm for arm in differing if sign * (arm.delta or 0) > 0]
    findings = [
        (
            arm.name,
            f"is {'better' if arm in better else 'worse'} by "
            f"{abs(arm.delta or 0):.{study.decimals}f} {study.metric}.",
        )
        for arm in differing
    ]
    findings += [
        (arm.name, f"{'failed' if arm.status == 'failed' else 'was skipped'}: {arm.reason}")
        for arm in study.arms
        if arm.status in ("failed", "skipped")
    ]
    if baseline.status == "planned":
        return Verdict("The study has not finished. Run its command again.", findings)
    if baseline.status != "done":
        return Verdict("The baseline has no result, so nothing can be compared with it.", findings)
    if not compared:
        return Verdict("No arm could be compared with the baseline.", findings)
    if not differing:
        return Verdict("No arm can be told from the baseline.", findings)
    counts = {
        "better than the baseline": len(better),
        "worse than the baseline": len(differing) - len(better),
        "not clearly different": len(compared) - len(differing),
    }
    said = [(count, phrase) for phrase, count in counts.items() if count]
    clauses = [
        f"{count} {'is' if count == 1 else 'are'} {phrase.removesuffix(' than the baseline')}"
        for count, phrase in said[1:]
    ]
    count, phrase = said[0]
    opening = f"{count} {'arm is' if count == 1 else 'arms are'} {phrase}"
    return Verdict("; ".join([opening, *clauses]) + ".", findings)
