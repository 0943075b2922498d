"""The `Check` type, and the assertions that checks use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

Results = dict[str, Tensor]
"""A part's outputs, keyed by how messages refer to them."""


class CheckFailed(Exception):
    """Raised by a check. The message says what is wrong with the part."""


@dataclass(frozen=True)
class Check:
    name: str
    cause: str
    """The usual cause of a failure."""
    run: Callable[[Any], None]
    basic: bool
    """Whether a failure skips the later checks, which would fail for the same reason."""


def checks(name: str, cause: str, basic: bool = False) -> Callable[[Callable[[Any], None]], Check]:
    """Return a decorator that turns a function of a fixture into a Check."""
    return lambda function: Check(name, cause, function, basic)


def require(condition: object, message: str) -> None:
    if not condition:
        raise CheckFailed(message)


def require_shape(name: str, tensor: object, **sizes: int) -> None:
    wanted = f"[{', '.join(sizes)}] = {list(sizes.values())}" if sizes else "a scalar tensor"
    if not isinstance(tensor, Tensor):
        raise CheckFailed(f"{name} is a {type(tensor).__name__}, and should be {wanted}")
    require(
        tensor.shape == tuple(sizes.values()),
        f"{name} has shape {list(tensor.shape)}, and should be {wanted}",
    )


def require_finite(results: Mapping[str, Tensor], when: str) -> None:
    for name, tensor in results.items():
        require(tensor.isfinite().all(), f"{name} contains NaN or infinity {when}")


def require_same(expected: Results, found: Results, when: str, tolerance: float = 1e-4) -> None:
    """Require equal results, within `tolerance` times the larger of 1 and the largest value."""
    require_finite(found, when)
    for name, before in expected.items():
        after = found[name].to(before)
        require(before.shape == after.shape, f"{name} changed shape {when}")
        if before.numel():
            gap, scale = (float(each.detach().abs().max()) for each in (after - before, before))
            require(gap <= tolerance * max(scale, 1), f"{name} changed by {gap:.2g} {when}")
