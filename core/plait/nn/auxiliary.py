"""Auxiliary losses, which a layer adds to the training loss from inside its forward pass."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from plait.errors import PlaitError
from plait.interfaces.batch import Batch
from plait.interfaces.objective import Loss

Reports = dict["AuxiliaryLoss", list[tuple[Tensor, Tensor | None]]]
"""The values and the mask of each call, by module."""

_REPORTS: ContextVar[Reports | None] = ContextVar("auxiliary_losses", default=None)


class AuxiliaryLoss(nn.Module):
    """Adds `weight` × the mean of a layer's values to the training loss.

    Keep it as a submodule of the layer, and call it in `forward`. The mean is over the real tokens
    of the whole update, or over its sequences, so gradient accumulation and several ranks give the
    gradient of one batch. Every layer's term is added, and metrics.jsonl has the layers' unweighted
    average as `<name>.loss`.

    Like dropout, it does nothing in eval mode. Compute the values under `if self.training`, so that
    prediction does not pay for them.

    Example:
        self.z_loss = AuxiliaryLoss("z", weight=1e-3)    # in __init__
        self.z_loss(logits.logsumexp(-1).square())       # in forward
    """

    def __init__(
        self, name: str, weight: float = 1.0, *, per: Literal["token", "sequence"] = "token"
    ) -> None:
        super().__init__()
        if not name.isidentifier():
            raise PlaitError(
                f"{name!r} cannot name an auxiliary loss. Use letters, digits and underscores."
            )
        if per not in ("token", "sequence"):
            raise PlaitError(f"`per` of the auxiliary loss {name} must be token or sequence.")
        if not math.isfinite(weight):
            raise PlaitError(f"the `weight` of the auxiliary loss {name} must be a finite number.")
        self.name, self.weight, self.per = name, weight, per

    def forward(self, values: Tensor, mask: Tensor | None = None) -> None:
        """Report a value for each token [N, T], or for each sequence [N].

        No value may depend on another sequence. Padding is left out: by the mask of the stack's
        input, or by `mask` [N, T] if the layer sees other tokens, such as one step at a time.
        """
        if self.training:
            record = torch.compiler.disable(_record) if torch.compiler.is_compiling() else _record
            record(self, values, mask)

    def extra_repr(self) -> str:
        return f"{self.name!r}, weight={self.weight}, per={self.per!r}"


def _record(module: AuxiliaryLoss, values: Tensor, mask: Tensor | None) -> None:
    # This computes nothing, since activation checkpointing runs a layer again with no collector,
    # and both runs must make the same operations.
    if (reports := _REPORTS.get()) is not None:
        reports[module].append((values, mask))


@contextmanager
def collecting() -> Iterator[Reports]:
    """Collect what layers report in the calling thread."""
    reports: Reports = defaultdict(list)
    token = _REPORTS.set(reports)
    try:
        yield reports
    finally:
        _REPORTS.reset(token)


@dataclass(frozen=True)
class AuxiliaryTerm:
    """The auxiliary losses of one name on one side of a model, as one term of its loss."""

    side: str
    modules: list[AuxiliaryLoss]

    def count(self, batch: Batch) -> int:
        """Return the real tokens or sequences of its side, which needs no forward pass."""
        return int(self._real(batch[f"{self.side}.mask"]).sum())

    def loss(self, reports: Reports, batch: Batch) -> Loss | None:
        """Return the weighted sum, with the layers' average as `unweighted`. None if none ran."""
        sums = {
            module: torch.stack([self._sum(*each, batch) for each in reports[module]]).sum()
            for module in self.modules
            if module in reports
        }
        if not sums:
            return None
        total = torch.stack([module.weight * each for module, each in sums.items()]).sum()
        return Loss(total, {"unweighted": torch.stack(list(sums.values())).mean()})

    def _real(self, mask: Tensor) -> Tensor:
        return mask if self.modules[0].per == "token" else mask.any(1)

    def _sum(self, values: Tensor, mask: Tensor | None, batch: Batch) -> Tensor:
        real = self._real(batch[f"{self.side}.mask"] if mask is None else mask.bool())
        if values.shape != real.shape:
            name, per = self.modules[0].name, self.modules[0].per
            raise PlaitError(
                f"the auxiliary loss {name} needs a value for each {per}, of shape "
                f"{list(real.shape)}, and got {list(values.shape)}. Do not average over the batch. "
                "If the layer sees other tokens than its stack, pass their `mask` too."
            )
        return values.where(real, 0).sum(dtype=torch.promote_types(values.dtype, torch.float32))


def find_terms(sides: Mapping[nn.Module, str]) -> dict[str, AuxiliaryTerm]:
    """Group the auxiliary losses in these modules, each of which reads the given side.

    A name that is used on both sides is prefixed with `source.` and `target.`.
    """
    found: dict[str, dict[str, list[AuxiliaryLoss]]] = defaultdict(lambda: defaultdict(list))
    owners = {
        each: side
        for module, side in sides.items()
        for each in module.modules()
        if isinstance(each, AuxiliaryLoss)
    }
    for module, side in owners.items():
        found[module.name][side].append(module)
    terms = {}
    for name, by_side in found.items():
        for side, modules in by_side.items():
            if len({each.per for each in modules}) > 1:
                raise PlaitError(
                    f"the auxiliary loss {name} is per token in one layer and per sequence in "
                    "another. Give them different names."
                )
            terms[f"{side}.{name}" if len(by_side) > 1 else name] = AuxiliaryTerm(side, modules)
    return terms
