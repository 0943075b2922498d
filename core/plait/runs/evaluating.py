"""Scores a run on a split of its data."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plait.data.options import SPLITS
from plait.data.split import Split
from plait.errors import PlaitError
from plait.interfaces import Row
from plait.messages import notice
from plait.model.carry import Carry
from plait.model.tally import Tally
from plait.runs.feed import Feed
from plait.runs.outcome import Outcome

if TYPE_CHECKING:
    from plait.runs.run import Run


def evaluate(run: "Run", split: str) -> tuple[dict[str, Any], Outcome]:
    task = run.task
    rows: Split | list[Row] = []
    if not (task.standalone and split in SPLITS):
        _check_provenance(run, rows := run._split(split))
    began = time.monotonic()
    with run._scoring():
        found = task.assess(run, list(rows))
    groups = None if found.groups is None else list(map(str, found.groups))
    outcome = Outcome(found.records, found.statistics, time.monotonic() - began, groups)
    scores = {name: task.score(name, each.sum(0)) for name, each in found.statistics.items()}
    signed = {"signatures": found.signatures} if found.signatures else {}
    measured = scores | found.details
    # The objectives see the run's own model alone, so they say nothing of a combination.
    apart = "loss" in measured or run._combination or task.standalone
    own = {} if apart else losses(run, split)
    own = {name: value for name, value in own.items() if name not in measured}
    return {"examples": len(rows), **measured, **own, **signed}, outcome


def losses(run: "Run", split: str) -> dict[str, float]:
    """The objectives' figures."""
    model = run.model
    if not model.terms:
        return {}
    feed, tally = Feed(run, run._split(split), training=False), Tally(model)
    carry = Carry(feed.in_lanes)
    with run._scoring():
        for batch in run._prepared(feed, feed.plan(run.task.options.batch_tokens), seed=0):
            with carry.through(model, batch) as state:
                tally.add(model(batch, state), model.counts(batch))
    return tally.means()


def describe_overlap(scores: Mapping[str, Any], split: str) -> str | None:
    """Return a sentence on the scores' `overlap`, or None if they have none."""
    if not (count := scores.get("overlap")):
        return None
    return (
        f"{count:,} of the {scores['examples']:,} {split} examples {'is' if count == 1 else 'are'} "
        "also in the training split, so the scores may be better than they would be on new text."
    )


def _check_provenance(run: "Run", split: Split) -> None:
    trained_on = run._trained_on
    if split.name in run._corpus.carved and "train" in trained_on:
        as_before = trained_on.get(split.name) == split.fingerprint
        if not as_before and run._split("train").fingerprint != trained_on["train"]:
            raise PlaitError(
                f"this {split.name} split is not the one carved for training, so the model may "
                f"have learned its records. Give other files as `data.{split.name}`, or train "
                "a new run."
            )
    if trained_on.get(split.name, split.fingerprint) != split.fingerprint:
        notice(f"The {split.name} split has changed since this run was trained.")
