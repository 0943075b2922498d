"""The conformance kit, which tests a part against the contract of its interface."""

from typing import Any

from plait.interfaces import Options, Part
from plait.testing.runner import ConformanceError, examine, options_of

__all__ = ["ConformanceError", "check"]


def check(part: type[Part] | Options, /, **options: Any) -> None:
    """Run every check that applies, and raise one ConformanceError that lists all failures.

    `part` is a class, with any `options` as a recipe would give them, or an instance of its
    `Options`. It need not be registered.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = examine(options_of(part, options))
    if report.failures:
        raise ConformanceError(report)
