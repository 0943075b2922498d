"""report.html: a single page about a run or a study, which opens offline."""

from plait.analysis.report.pages import FILE, attempt, write

__all__ = ["FILE", "attempt", "write"]
