"""What the kit found, and how it reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class Failure:
    cause: str
    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong, by setting."""

    def lines(self) -> Iterator[str]:
        (setting, fault), *others = self.faults.items()
        yield f"{setting[0].upper()}{setting[1:]}: {fault.rstrip('.')}."
        if others:
            yield f"It also fails {'; '.join(setting for setting, _ in others)}."
        yield f"Usual cause: {self.cause}"


@dataclass
class Report:
    """One part's results.

    Attributes:
        checks: the names of those that apply, in order.
        failures: by check.
        blocked: for each check that was left out, the earlier failure that is the reason.
        refusals: the part's reason for each setting that it refused.
    """

    part: str
    checks: list[str] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    blocked: dict[str, str] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

    def lines(self) -> Iterator[str]:
        for name in self.checks:
            start = f"{self.part}  {name:<10}"
            if name in self.failures:
                yield f"{start}  FAILED"
                yield from (f"    {line}" for line in self.failures[name].lines())
            elif name in self.blocked:
                yield f"{start}  not run, since `{self.blocked[name]}` failed"
            else:
                yield f"{start}  ok"
        for setting, reason in self.refusals.items():
            yield f"{self.part}  skipped {setting}, which it refuses: {reason}"


class ConformanceError(AssertionError):
    """A part failed the kit.

    Attributes:
        failures: for each check that failed, what is wrong and its usual cause.
    """

    def __init__(self, report: Report) -> None:
        self.failures = {name: "\n".join(each.lines()) for name, each in report.failures.items()}
        lines = [f"the {report.part} fails {', '.join(self.failures)}."]
        for name, failure in report.failures.items():
            lines += [f"{name}:", *(f"    {line}" for line in failure.lines())]
        if left := [name for name in report.blocked if name not in self.failures]:
            lines.append(f"Not run until that is mended: {', '.join(left)}.")
        super().__init__("\n".join(lines))
