"""What a check is, and how one finds fault."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

Results = dict[str, Tensor]
"""What a part gave, by the name that a message calls it."""


class Fault(Exception):
    """What is wrong with the part."""


@dataclass(frozen=True)
class Check:
    name: str
    cause: str
    """What usually makes a part fail it."""
    run: Callable[[Any], None]
    basic: bool
    """Whether later checks would fail for the same reason, and so are left out if it fails."""


def checks(name: str, cause: str, basic: bool = False) -> Callable[[Callable[[Any], None]], Check]:
    """Turn a function of a rig into a Check."""
    return lambda function: Check(name, cause, function, basic)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Fault(fault)


def require_shape(name: str, tensor: object, **sizes: int) -> None:
    wanted = f"[{', '.join(sizes)}] = {list(sizes.values())}" if sizes else "a scalar tensor"
    if not isinstance(tensor, Tensor):
        raise Fault(f"{name} is a {type(tensor).__name__}, and should be {wanted}")
    require(
        tensor.shape == tuple(sizes.values()),
        f"{name} has shape {list(tensor.shape)}, and should be {wanted}",
    )


def require_finite(results: Mapping[str, Tensor], when: str) -> None:
    for name, tensor in results.items():
        require(tensor.isfinite().all(), f"{name} holds NaN or infinity {when}")


def require_same(expected: Results, found: Results, when: str, tolerance: float = 1e-4) -> None:
    """`tolerance` is a share of the largest expected value, or of 1 if that is more."""
    require_finite(found, when)
    for name, before in expected.items():
        after = found[name].to(before)
        require(before.shape == after.shape, f"{name} changed shape {when}")
        if before.numel():
            gap, scale = (float(each.detach().abs().max()) for each in (after - before, before))
            require(gap <= tolerance * max(scale, 1), f"{name} changed by {gap:.2g} {when}")
