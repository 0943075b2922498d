"""Estimates how long training and scoring will take, by timing a little of each."""

import itertools
import math
import time

from plait.components import Components
from plait.interfaces import RunContext
from plait.ranks import ALONE
from plait.training.launch import build_trainer, gradient_trainer

TIMED_UPDATES = 5
TIMED_ROWS = 64
PASSES_AN_UPDATE = 3
"""An update costs about as much as this many forward passes."""


def training_seconds(run: RunContext) -> float:
    """Return the seconds for all updates and validations."""
    assert isinstance(run, Components)
    trainer = build_trainer(run, ALONE, [])
    loader = trainer.loader
    if math.isinf(trainer.max_steps):
        return trainer.max_seconds
    steps = range(1, min(TIMED_UPDATES, loader.steps_per_epoch) + 1)
    with trainer.training_mode():
        trainer.train_step(lr_factor=0)  # the first pays for allocation
        trainer.log()
        trainer.state.step, began = 0, time.monotonic()
        for _ in steps:
            trainer.train_step(lr_factor=0)
        trainer.log()  # which waits for a GPU
    sizes = loader.dataset.sizes
    tokens = sum(int(sizes[loader.indices(step)].sum()) for step in steps)
    epoch = (time.monotonic() - began) * float(sizes.sum()) / tokens
    epochs = trainer.max_steps / loader.steps_per_epoch
    if trainer.evaluate is None:
        return min(trainer.max_seconds, epochs * epoch)
    validation = epoch * len(run.split("valid")) / len(run.split("train")) / PASSES_AN_UPDATE
    if gradient_trainer(run).metric(run)[0] in run.task.metrics:
        validation += scoring_seconds(run, "valid")
    every = trainer.options.validate_every or loader.steps_per_epoch
    validations = math.ceil(trainer.max_steps / every)
    return min(trainer.max_seconds, epochs * epoch + validations * validation)


def scoring_seconds(run: Components, split: str) -> float:
    """Return the seconds to answer and score a split, from timing rows spread through it."""
    if (name := run.task.evaluation_split(split)) is None:
        return run.assess(split)[1].seconds
    rows = run.split(name)
    some = list(itertools.islice(rows, 0, None, math.ceil(len(rows) / TIMED_ROWS)))
    with run.inference():
        run.task.assess(run, some[:1])  # pays for imports
        began = time.monotonic()
        run.task.assess(run, some)
    return (time.monotonic() - began) * len(rows) / len(some)
