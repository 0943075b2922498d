"""Validates a study's arms before any of them trains, and finds how they differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from plait import fingerprints, prepare
from plait.analysis.study.design import Design, Variant
from plait.analysis.study.results import ArmResult
from plait.components import Components
from plait.config.config import Config
from plait.config.differences import differences, show_value, side_effects
from plait.config.options import RecipeOptions
from plait.config.validation import InvalidRecipe
from plait.data.cache import digest
from plait.errors import PlaitError, suggest
from plait.fingerprints import content_hashes
from plait.metrics import MetricAccumulator
from plait.registry.options import FILE, files_in, slots
from plait.terminal import console

SMALL_VALID = {"data.split.valid": 0.2}
"""What a run of a study holds out, if it must be validated and its corpus would spare nothing."""
_SPEED_OPTION = "batch_tokens"
"""The only task option that affects neither training nor scores."""
_AFTER_TOKENIZING = ("model", "objectives", "train", "device", "precision")
"""Sections on which neither the splits, the tokenizers nor the labels depend."""


@dataclass
class Arm:
    result: ArmResult
    run: Components | None = None
    """The arm's run, built on the meta device. None if it is skipped or its data is unreadable."""
    folds: list[Components] = field(default_factory=list)
    """The same run, once its tokenizers are fitted and any earlier stages are trained.

    There is one for each fold of a cross-validation, and otherwise only one.
    """
    label: str = ""
    """Its name, with no paths, for the folders of its runs."""
    side_effects: list[str] = field(default_factory=list)
    """Options that were reset as a side effect of changing a part's type."""

    @property
    def prepared(self) -> Components | None:
        return next(iter(self.folds), None)

    def revise(self, values: Mapping[str, object]) -> None:
        """Set matched or tuned values in the prepared run."""
        if values:
            self.folds = [revised(each, values) for each in self.folds]
            self.run = self.prepared

    def fail(self, reason: str, status: Literal["failed", "skipped"] = "failed") -> None:
        self.run, self.folds = None, []
        self.result.status, self.result.reason = status, reason
        console().print(f"{self.result.name} {status}: {reason}", style="bold")


def revised(fitted: Components, overrides: Mapping[str, object]) -> Components:
    """Return a run with these overrides, on the meta device, with fitted tokenizers and labels."""
    run = prepare.validate(fitted.recipe.override(overrides))
    if all(key.split(".")[0] in _AFTER_TOKENIZING for key in overrides):
        run.corpus, run.tokenizers = fitted.corpus, fitted.tokenizers
        run.task.learned = fitted.task.learned
    else:
        prepare.fit_to_corpus(run)
    return run


def is_too_small_to_validate(run: Components) -> bool:
    """Return whether the run holds out no validation split, only because its corpus is small."""
    name = run.task.evaluation_split("valid")
    return name == "valid" and run.corpus.holds_out(name) and not run.corpus.has(name)


def is_chosen(arm: Arm, key: str) -> bool:
    """Return whether the arm's own overrides set `key`."""
    return key in _keys(arm.result.overrides)


def plan_arms(design: Design) -> list[Arm]:
    """Validate every arm, and find how each differs from the baseline. Nothing is trained."""
    variants = design.variants()
    arms = [_arm(*each) for each in zip(variants, _recipes(design, variants), strict=True)]
    baseline = arms[0].run
    if baseline is None:
        raise PlaitError(
            f"{arms[0].result.reason}\nThat is the baseline, which the other arms are compared "
            "with. Put values that work first."
        )
    for arm in arms[1:]:
        if arm.run:
            old, new = baseline.recipe.options, arm.run.recipe.options
            arm.result.differences = all_differences(old, new)
            arm.result.differences += _stage_differences(baseline.recipe, arm.run.recipe)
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
    """Return the metric's name, and whether higher is better. Every arm must measure it."""
    runs = [arm.run for arm in arms if arm.run]
    available = list(map(_available_metrics, runs))
    shared = [name for name in available[0] if all(name in each for each in available)]
    if not (name := asked or next(iter(shared), None)):
        raise PlaitError("no metric is measured by every arm, so they cannot be compared.")
    if name not in shared:
        raise PlaitError(
            f"the metric {name!r} is not measured by every arm. {suggest(name, shared)}"
        )
    return name, available[0][name]


def _available_metrics(run: Components) -> dict[str, bool]:
    """Map each metric that `Run.evaluate` returns to whether higher is better."""
    own = run.task.metrics
    held_out = run.task.evaluation_split("valid")
    if "loss" in own or not run.model.terms or run.recipe.options.combine or not held_out:
        return own
    return own | MetricAccumulator(run.model).directions() | own


def _recipes(design: Design, variants: list[Variant]) -> list[Config | PlaitError]:
    """Return each variant's recipe, or the error that makes its combination of values invalid.

    Raise the error if a value is invalid in every arm that has it, since that is probably a typo.
    """
    recipes: list[Config | PlaitError] = []
    valid: set[int] = set()
    for variant in variants:
        try:
            recipe = design.recipe_of(variant)
            _ = recipe.options
            recipes.append(recipe)
            valid.update(map(id, variant.overrides.values()))
        except InvalidRecipe as error:
            recipes.append(error)
    for variant, result in zip(variants, recipes, strict=True):
        if isinstance(result, InvalidRecipe):
            valid_keys = tuple(
                f"{key}." for key, node in variant.overrides.items() if id(node) in valid
            )
            if not all(f"{'.'.join(key)}.".startswith(valid_keys) for key in result.keys):
                raise result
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
    """Yield every dotted key that `overrides` sets, including those nested in its values."""
    for key, value in overrides.items():
        yield f"{above}{key}"
        if isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else dict(enumerate(value))
            yield from _keys(inner, f"{above}{key}.")


def all_differences(old: RecipeOptions, new: RecipeOptions) -> list[str]:
    """List the options that differ, including file names and the task's scoring options."""
    lines = {line.partition(":")[0]: line for line in differences(old, new)}
    before, after = (_file_options(each) | _scoring_options(each) for each in (old, new))
    for key in before | after:
        if before.get(key) != after.get(key):
            line = f"{key}: {show_value(before.get(key))} → {show_value(after.get(key))}"
            lines[key] = line.replace(f"{Path.cwd()}/", "") if Path.cwd().name else line
    return list(lines.values())


def scoring_hash(options: RecipeOptions) -> str:
    """Hash the task's options that affect scoring but not training, and the files they name."""
    stated = fingerprints.non_default(options.task, neutral=True)
    stated.pop(_SPEED_OPTION, None)
    files = {name: [*map(content_hashes, named)] for name, named in files_in(options.task).items()}
    return digest(stated, files)


def _scoring_options(options: RecipeOptions) -> dict[str, Any]:
    declared = slots(type(options.task))
    return {
        f"task.{name}": value
        for name, value in options.task.dump().items()
        if name in declared and declared[name].neutral and name != _SPEED_OPTION
    }


def _file_options(options: RecipeOptions) -> dict[str, Any]:
    return {
        ".".join((*key, name)): files
        for key, nested in options.walk()
        for name, slot in slots(type(nested)).items()
        if FILE in slot.types and (files := getattr(nested, name))
    }
