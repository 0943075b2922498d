"""Runs the checks on a part, in each setting that suits its kind, and reports the results."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import ValidationError

from plait.errors import OptionError, PlaitError, explain, suggest
from plait.interfaces import FeedForwardSite, MixerSite, Options, Part
from plait.model import ModelOptions
from plait.testing import attention, general, objective, position, stacks, sublayers
from plait.testing.auxiliary import auxiliary
from plait.testing.checks import Check, CheckFailed
from plait.testing.fixtures import Fixture, ObjectiveFixture, StackFixture, SublayerFixture
from plait.testing.probes import (
    ProbeDecoder,
    ProbeEmbedding,
    ProbeEncoder,
    ProbeHeads,
    ProbePosition,
    ProbeScore,
    SublayerDecoder,
    SublayerEncoder,
)


@dataclass
class Failure:
    cause: str
    messages: dict[str, str] = field(default_factory=dict)
    """The failure message of each setting."""

    def lines(self) -> Iterator[str]:
        (setting, message), *others = self.messages.items()
        yield f"{setting[0].upper()}{setting[1:]}: {message.rstrip('.')}."
        if others:
            yield f"It also fails {'; '.join(setting for setting, _ in others)}."
        yield f"Usual cause: {self.cause}"


@dataclass
class Report:
    """The results for one part.

    Attributes:
        checks: the names of the checks that apply, in order.
        failures: the failures, by check.
        blocked: for each skipped check, the earlier check whose failure caused the skip.
        refusals: the part's reason for each setting that it rejected.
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
            lines.append(f"Not run until that is fixed: {', '.join(left)}.")
        super().__init__("\n".join(lines))


BUILD = Check(
    "build",
    "the constructor does not take its kind's arguments or call `super().__init__` first, an "
    "abstract method is missing, or an unsupported setting is not rejected with "
    "`options.refuse`.",
    lambda fixture: fixture.construct(),
    basic=True,
)
REJECTS_ALL = (
    "its options cannot work at the kit's small widths, or anywhere. Give the kit other options."
)


def options_of(part: type[Part] | Options, given: Mapping[str, object]) -> Options:
    """Return a part's default options, or those of an instance, overridden by `given`."""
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
    """Run all the checks that apply to a part, and return the report."""
    assert options.part is not None
    report = Report(f"{options.part.kind} {options.part.name}")
    plan = list(PLANS[options.part.kind](options))
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        for fixture, checks in plan:
            _try_setting(fixture, [BUILD, *checks], report)
    if len(report.refusals) == len(plan):
        setting, reason = next(iter(report.refusals.items()))
        report.checks = [BUILD.name]
        report.failures[BUILD.name] = Failure(
            REJECTS_ALL, {setting: f"it refuses this setting, like every other: {reason}"}
        )
    return report


def _try_setting(fixture: Fixture, checks: list[Check], report: Report) -> None:
    blocker = None
    for check in checks:
        if blocker:
            report.blocked.setdefault(check.name, blocker)
        else:
            torch.default_generator.manual_seed(0)
            try:
                check.run(fixture)
            except Exception as error:
                if check is BUILD and isinstance(error, OptionError):
                    report.refusals[fixture.setting] = error.reason
                    return
                failure = report.failures.setdefault(check.name, Failure(check.cause))
                failure.messages[fixture.setting] = _describe(error, fixture.options)
                blocker = check.name if check.basic else None
        if check.name not in report.checks:
            report.checks.append(check.name)


def _describe(error: Exception, options: Options) -> str:
    """Describe an error, with the last line of the part's own code in its traceback."""
    classes = [base for _, each in options.walk() if each.part for base in each.part.__mro__]
    packages = {_package(each.__module__) for each in classes} - {"plait", "torch"}
    locations = [
        f" (at {frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _package(frame.f_globals.get("__name__", "")) in packages
    ]
    message = str(error) if isinstance(error, CheckFailed) else explain(error).rstrip(".: ")
    return message + "".join(locations[-1:])


def _package(module: str) -> str:
    return module.partition(".")[0]


Plan = Iterator[tuple[Fixture, list[Check]]]

INPUT_DIM, DIM, SOURCE_DIM = 12, 16, 24
PROBES: dict[str, Any] = {"an encoder": ProbeEncoder.Options, "a decoder": ProbeDecoder.Options}
COMMON_CHECKS = [
    general.empty,
    general.gradients,
    general.saving,
    general.options,
    general.validation,
    general.bf16,
    general.device,
]


def _in_stack(fixture: StackFixture, shapes: Check, *own: Check) -> tuple[Fixture, list[Check]]:
    stack: Any = fixture.stack.part
    causal = [stacks.future] if stack.causal else []
    steps = [stacks.stepping, stacks.reordering] if stack.kind == "decoder" else []
    passes = [stacks.padding, stacks.neighbours, *causal, *steps]
    return fixture, [shapes, general.repeating, *own, *passes, auxiliary, *COMMON_CHECKS]


def _sized(options: Any) -> Any:
    return options if options.dim else options.model_copy(update={"dim": DIM})


def _encoder(options: Options) -> Plan:
    stack = _sized(options)
    for setting, width in [("with a narrower input", INPUT_DIM), ("with equal widths", stack.dim)]:
        yield _in_stack(StackFixture(setting, options, stack, width), stacks.shapes)


def _decoder(options: Options) -> Plan:
    stack = _sized(options)
    yield _in_stack(
        StackFixture("with a source", options, stack, INPUT_DIM, SOURCE_DIM), stacks.shapes
    )
    yield _in_stack(StackFixture("without a source", options, stack, stack.dim), stacks.shapes)


def _attention(options: Options) -> Plan:
    own = (attention.shapes, attention.weights)
    stack = PROBES["a decoder"](attention=options, dropout=0)
    yield _in_stack(StackFixture("as cross-attention", options, stack, DIM, SOURCE_DIM), *own)
    for place, probe in PROBES.items():
        stack = probe(self_attention=options, position=ProbePosition.Options(), dropout=0)
        fixture = StackFixture(f"as self-attention in {place}", options, stack, DIM)
        yield _in_stack(fixture, *own, attention.positions)


def _position(options: Options) -> Plan:
    for place, probe in PROBES.items():
        for description, self_attention in [
            ("dot-product self-attention", ProbeHeads.Options()),
            ("other self-attention", ProbeScore.Options()),
            ("no self-attention", None),
        ]:
            stack = probe(position=options, self_attention=self_attention, dropout=0)
            fixture = StackFixture(f"in {place} with {description}", options, stack, DIM)
            yield _in_stack(fixture, position.shapes, position.effect, position.length)


def _in_block(
    setting: str, options: Options, probe: Any, site: tuple[object, ...], *own: Check
) -> tuple[Fixture, list[Check]]:
    fixture = SublayerFixture(setting, options, probe.Options(dropout=0), DIM, site=site)
    return fixture, [sublayers.shapes, general.repeating, *own, auxiliary, *COMMON_CHECKS]


def _mixer(options: Options) -> Plan:
    mixer: Any = options.part
    passes = [stacks.padding, stacks.neighbours]
    causal = [*passes, sublayers.future]
    own = [*causal, sublayers.state, sublayers.stepping, sublayers.reordering, sublayers.long]
    own.append(sublayers.in_training(*causal))
    yield _in_block("as a causal mixer", options, SublayerDecoder, (MixerSite(DIM),), *own)
    if mixer.bidirectional:  # otherwise an encoder is built from two causal ones
        own = [*passes, sublayers.directions, sublayers.long, sublayers.in_training(*passes)]
        site = MixerSite(DIM, causal=False)
        yield _in_block("in an encoder", options, SublayerEncoder, (site,), *own)


def _tokenwise(setting: str, options: Options, *site: object) -> tuple[Fixture, list[Check]]:
    passes = [sublayers.token_padding, sublayers.tokenwise]
    training = sublayers.in_training(*passes)
    return _in_block(setting, options, SublayerEncoder, site, *passes, training)


def _feed_forward(options: Options) -> Plan:
    yield _tokenwise("in a default stack", options, FeedForwardSite(DIM))
    swiglu = FeedForwardSite(DIM, "silu", gated=True, bias=False)
    yield _tokenwise("in a gated stack without biases", options, swiglu)


def _norm(options: Options) -> Plan:
    yield _tokenwise("in a stack", options, DIM, 1e-5)


def _objective(options: Options) -> Plan:
    encoder = PROBES["an encoder"](dim=DIM, self_attention=ProbeHeads.Options(), dropout=0)
    alone = PROBES["a decoder"](dim=SOURCE_DIM, dropout=0)
    reading = alone.model_copy(update={"attention": ProbeScore.Options()})
    for setting, parts in [
        ("with an encoder and a decoder", {"encoder": encoder, "decoder": reading}),
        ("with a decoder alone", {"decoder": alone}),
        ("with an encoder alone", {"encoder": encoder}),
        ("with an unmixed encoder", {"encoder": PROBES["an encoder"](dim=DIM, dropout=0)}),
        ("with no stack", {}),
    ]:
        model = ModelOptions(dim=INPUT_DIM, embedding=ProbeEmbedding.Options(), **parts)
        first = [objective.shapes, objective.preparing, general.repeating]
        causal = [objective.future] if model.decoder else []
        own = [objective.padding, objective.neighbours, *causal]
        yield ObjectiveFixture(setting, options, model), [*first, *own, *COMMON_CHECKS]


PLANS: dict[str, Callable[[Options], Plan]] = {
    "encoder": _encoder,
    "decoder": _decoder,
    "attention": _attention,
    "position": _position,
    "objective": _objective,
    "mixer": _mixer,
    "feed_forward": _feed_forward,
    "norm": _norm,
}
