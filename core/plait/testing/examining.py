"""Takes a part through its checks."""

import traceback
from collections.abc import Mapping

import torch
from pydantic import ValidationError

from plait.errors import OptionError, PlaitError, explain, suggest
from plait.interfaces import Options, Part
from plait.testing.checks import Check, Fault
from plait.testing.plans import PLANS
from plait.testing.report import Failure, Report
from plait.testing.rigs import Rig

BUILD = Check(
    "build",
    "the constructor does not take its kind's arguments or call `super().__init__` first, an "
    "abstract method is missing, or a setting that cannot work is not met with `options.refuse`.",
    lambda rig: rig.construct(),
    basic=True,
)
REFUSES_ALL = (
    "its options cannot work at the kit's small widths, or anywhere. Give the kit other options."
)


def options_of(part: type[Part] | Options, given: Mapping[str, object]) -> Options:
    """The options to check a part with: its defaults or the instance's own, and then `given`."""
    if isinstance(part, Options) and part.part:
        return options_of(part.part, {**dict(part), **given})
    if not (isinstance(part, type) and issubclass(part, Part) and part.name):
        raise PlaitError(
            "the kit takes a part's class or its Options, and the class needs a name: "
            f'`class Mine(Encoder, name="mine")`. It was given {part!r}.'
        )
    if part.kind not in PLANS:
        raise PlaitError(f"the kit has no checks for a {part.kind}, only for: {', '.join(PLANS)}.")
    try:
        return part.Options.model_validate(dict(given))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key, reason = ".".join(map(str, error["loc"])), f"{error['msg'].rstrip('.')}."
        if error["type"] == "missing":
            reason = f"is required. Give the kit a value: {key}=VALUE."
        elif error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
            reason = f"there is no such option. {suggest(key, part.Options.model_fields)}"
        raise PlaitError(f"{part.kind} {part.name}: {key}: {reason}") from None


def examine(options: Options) -> Report:
    assert options.part is not None
    report = Report(f"{options.part.kind} {options.part.name}")
    plan = list(PLANS[options.part.kind](options))
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        for rig, checks in plan:
            _try_setting(rig, [BUILD, *checks], report)
    if len(report.refusals) == len(plan):
        setting, reason = next(iter(report.refusals.items()))
        report.checks = [BUILD.name]
        report.failures[BUILD.name] = Failure(
            REFUSES_ALL, {setting: f"it refuses this setting, like every other: {reason}"}
        )
    return report


def _try_setting(rig: Rig, checks: list[Check], report: Report) -> None:
    blocker = None
    for check in checks:
        if blocker:
            report.blocked.setdefault(check.name, blocker)
        else:
            torch.default_generator.manual_seed(0)
            try:
                check.run(rig)
            except Exception as error:
                if check is BUILD and isinstance(error, OptionError):
                    report.refusals[rig.setting] = error.reason
                    return
                failure = report.failures.setdefault(check.name, Failure(check.cause))
                failure.faults[rig.setting] = _describe(error, rig.options)
                blocker = check.name if check.basic else None
        if check.name not in report.checks:
            report.checks.append(check.name)


def _describe(error: Exception, options: Options) -> str:
    """The fault, and the last line of the part's own code that was running, if any was."""
    classes = [base for _, each in options.walk() if each.part for base in each.part.__mro__]
    packages = {_package(each.__module__) for each in classes} - {"plait", "torch"}
    places = [
        f" (at {frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _package(frame.f_globals.get("__name__", "")) in packages
    ]
    fault = str(error) if isinstance(error, Fault) else explain(error).rstrip(".: ")
    return fault + "".join(places[-1:])


def _package(module: str) -> str:
    return module.partition(".")[0]
