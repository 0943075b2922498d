"""Validates every arm of a study before any trains."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from plait import prepare
from plait.analysis.study.design import Design, Variant
from plait.analysis.study.results import ArmResult
from plait.analysis.study.settings import all_differences
from plait.components import Components
from plait.config.config import Config
from plait.config.differences import side_effects
from plait.config.validation import InvalidRecipe
from plait.errors import PlaitError, suggest
from plait.metrics import MetricAccumulator


@dataclass
class Arm:
    result: ArmResult
    sketch: Components | None = None
    """The arm's run without weights. None if it is skipped, or its data cannot be read."""
    ready: Components | None = None
    """The same, once it has its tokenizers and any earlier stages."""
    side_effects: list[str] = field(default_factory=list)
    """Options that changed along with a swapped part, unasked."""


def plan(design: Design) -> list[Arm]:
    variants = design.variants()
    arms = [_arm(*each) for each in zip(variants, _recipes(design, variants), strict=True)]
    baseline = arms[0].sketch
    if baseline is None:
        raise PlaitError(
            f"{arms[0].result.reason}\nThat is the baseline, which the other arms are compared "
            "with. Put values that work first."
        )
    for arm in arms[1:]:
        if arm.sketch:
            old, new = baseline.recipe.options, arm.sketch.recipe.options
            arm.result.differences = all_differences(old, new)
            arm.result.differences += _stage_differences(baseline.recipe, arm.sketch.recipe)
            arm.side_effects = side_effects(old, new, asked=set(_keys(arm.result.overrides)))
    return arms


def _stage_differences(old: Config, new: Config) -> list[str]:
    before, after = old.context.earlier, new.context.earlier
    return [
        f"stages.{name}.{line}"
        for name, one in before.items()
        if isinstance(one, Config) and isinstance(other := after.get(name), Config)
        for line in all_differences(one.options, other.options)
    ]


def choose_metric(arms: list[Arm], asked: str | None) -> tuple[str, bool]:
    """The metric's name, and whether higher is better. Every arm must measure it."""
    runs = [arm.sketch for arm in arms if arm.sketch]
    offered = list(map(_measured, runs))
    shared = [name for name in offered[0] if all(name in each for each in offered)]
    if not (name := asked or next(iter(shared), None)):
        raise PlaitError("no metric is measured by every arm, so they cannot be compared.")
    if name not in shared:
        raise PlaitError(
            f"the metric {name!r} is not measured by every arm. {suggest(name, shared)}"
        )
    return name, offered[0][name]


def _measured(run: Components) -> dict[str, bool]:
    """The figures that `Run.evaluate` gives, each True if higher is better."""
    own = run.task.metrics
    held_out = run.task.evaluation_split("valid")
    if "loss" in own or not run.model.terms or run.recipe.options.combine or not held_out:
        return own
    return own | MetricAccumulator(run.model).directions() | own


def _recipes(design: Design, variants: list[Variant]) -> list[Config | PlaitError]:
    """A value that is wrong in every arm that has it is a mistake, and not a meaningless mix."""
    recipes: list[Config | PlaitError] = []
    working: set[int] = set()
    for variant in variants:
        try:
            recipe = (variant.recipe or design.recipe).override(design.fixed | variant.overrides)
            _ = recipe.options
            recipes.append(recipe)
            working.update(map(id, variant.overrides.values()))
        except InvalidRecipe as error:
            recipes.append(error)
    for variant, outcome in zip(variants, recipes, strict=True):
        if isinstance(outcome, InvalidRecipe):
            excused = tuple(
                f"{key}." for key, node in variant.overrides.items() if id(node) in working
            )
            if not all(f"{'.'.join(key)}.".startswith(excused) for key in outcome.keys):
                raise outcome
    return recipes


def _arm(variant: Variant, recipe: Config | PlaitError) -> Arm:
    overrides = {key: node.plain() for key, node in variant.overrides.items()}
    result = ArmResult(name=variant.name, overrides=overrides)
    try:
        if isinstance(recipe, PlaitError):
            raise recipe
        return Arm(result, prepare.validate(recipe))
    except PlaitError as error:
        result.status, result.reason = "skipped", str(error)
        return Arm(result)


def _keys(overrides: dict[Any, Any], above: str = "") -> Iterator[str]:
    """Every dotted key that `overrides` sets, those inside its values included."""
    for key, value in overrides.items():
        yield f"{above}{key}"
        if isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else dict(enumerate(value))
            yield from _keys(inner, f"{above}{key}.")
