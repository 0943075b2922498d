"""The check on the auxiliary losses of a part's layers."""

from dataclasses import replace

import torch
from torch import nn

from plait.interfaces import Batch
from plait.nn.auxiliary import collecting, find_terms
from plait.testing.checks import Results, checks, require, require_finite, require_same
from plait.testing.fixtures import (
    StackFixture,
    single_row,
    training_copy,
    with_extra_padding,
    with_noisy_padding,
)


@checks(
    "auxiliary",
    "the values are averaged over the batch or over padding, or are detached. Give `AuxiliaryLoss` "
    "a value for each token, or one for each sequence from its own real tokens. Plait takes the "
    "mean.",
)
def auxiliary(fixture: StackFixture) -> None:
    module, batch = fixture.build(), fixture.sample()
    if not find_terms({module: "input"}):
        return
    whole = _sums(fixture, module, batch)
    require_finite(whole, "on ordinary input")
    if not replace(fixture, training=True).is_deterministic():
        return
    for when, other in [
        ("with more padding", with_extra_padding(batch, 4)),
        ("with other values under the mask", with_noisy_padding(batch)),
    ]:
        require_same(whole, _sums(fixture, module, other), when)
    rows = [_sums(fixture, module, single_row(batch, row)) for row in range(len(batch["input"]))]
    apart = {name: torch.stack([row[name] for row in rows]).sum() for name in whole}
    require_same(whole, apart, "when the batch was split, as gradient accumulation does")


def _sums(fixture: StackFixture, module: nn.Module, batch: Batch) -> Results:
    """Return each auxiliary loss's unweighted sum, from one pass in training mode."""
    module = training_copy(module)
    with collecting() as reports:
        fixture.run(module, batch)
    sums = {}
    for name, term in find_terms({module: "input"}).items():
        label, loss = f"the auxiliary loss `{name}`", term.loss(reports, batch)
        require(loss is not None, f"{label} is built, but not called in training")
        assert loss is not None
        only_logged = not any(each.weight for each in term.modules)
        require(only_logged or loss.total.requires_grad, f"{label} has no gradient")
        sums[label] = loss.metrics["unweighted"]
    return sums
