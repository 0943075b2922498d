"""report.html: one page about a run or a study. It loads nothing."""

from plait.analysis.report.page import FILE, attempt, write

__all__ = ["FILE", "attempt", "write"]
