"""Reads the ranges and choices that a study tunes, and checks them against each arm's recipe."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plait.analysis.study.arms import Arm, is_chosen
from plait.analysis.study.design import RANGE
from plait.analysis.study.searches import Range, Space
from plait.components import Components
from plait.config import validation
from plait.config.nodes import Node
from plait.errors import PlaitError
from plait.registry.options import Options, option

LOG_RATIO = 10


class RangeOptions(Options):
    low: int | float = option(..., "The lowest value.")
    high: int | float = option(..., "The highest value.")
    log: bool | None = option(None, "Use a log scale. Default: if high is 10 times low, or more.")


def search_spaces(
    stated: Mapping[str, Node], arms: list[Arm], runs: list[Components], rate_keys: set[str]
) -> list[Space]:
    """Return each run's part of the space. An arm leaves out a key that its parts do not have."""
    spaces: list[dict[str, Range | Sequence[Any]]] = [{} for _ in runs]
    for key, node in stated.items():
        if key not in rate_keys and (arm := next((a for a in arms if is_chosen(a, key)), None)):
            raise node.origin.error(
                f"the arm {arm.result.name!r} sets {key}, so it cannot also be tuned."
            )
        if any(key in arm.result.matched for arm in arms):
            raise node.origin.error(f"`match` solves for {key}, so it cannot also be tuned.")
        if key.split(".")[0] == "data" or key == "train.seed":
            raise node.origin.error(f"{key} is not a hyperparameter. Make it an axis instead.")
        allowed, errors = _parse(key, node), []
        for run, space in zip(runs, spaces, strict=True):
            own = _typed(run, key, allowed, node)
            if error := _refusal(run, key, own, node):
                errors.append(error)
            else:
                space[key] = own
        if len(errors) == len(runs):
            raise errors[0]
    return list(spaces)


def _refusal(
    run: Components, key: str, allowed: Range | Sequence[Any], node: Node
) -> PlaitError | None:
    """Return why the run's recipe does not take the values. One end of a range may be excluded."""
    values = [allowed.low, allowed.high] if isinstance(allowed, Range) else allowed
    errors = []
    for value in values:
        try:
            _ = run.recipe.override({key: Node.of(value, node.origin)}).options
        except PlaitError as error:
            errors.append(error)
    return errors[0] if len(errors) > isinstance(allowed, Range) else None


def _typed(
    run: Components, key: str, allowed: Range | Sequence[Any], node: Node
) -> Range | Sequence[Any]:
    """Make `0..1` a range of fractions and `1e2..1e4` one of whole numbers, as the option takes."""
    if not isinstance(allowed, Range) or allowed.low % 1 or allowed.high % 1:
        return allowed
    number = int if _refusal(run, key, [allowed.low + 0.5], node) else float
    return replace(allowed, low=number(allowed.low), high=number(allowed.high))


def _parse(key: str, node: Node) -> Range | Sequence[Any]:
    if isinstance(node.value, list) and len(node.value) > 1:
        return list(node.plain())
    if not isinstance(node.value, dict):
        ends = re.fullmatch(RANGE, str(node.value))
        try:
            low, high = map(_number, ends.groups() if ends else ())
        except ValueError:
            raise node.origin.error(
                f"{key} needs a range such as 0..0.3, or a list of two choices or more."
            ) from None
        node = Node.of({"low": low, "high": high}, node.origin)
    given = validation.validate(RangeOptions, node)
    if not -math.inf < given.low < given.high < math.inf or (given.log and given.low <= 0):
        raise node.origin.error(
            f"the range of {key} must rise from `low` to `high`, and above 0 on a log scale."
        )
    wide = given.low > 0 and given.high >= LOG_RATIO * given.low
    return Range(given.low, given.high, wide if given.log is None else given.log)


def _number(text: str) -> float:
    return int(text) if text.strip().lstrip("-").isdecimal() else float(text)
