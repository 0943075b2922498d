"""How long training will take."""

from typing import TYPE_CHECKING

from plait.runs.feed import Feed
from plait.training.gradient import GradientTrainer
from plait.training.progress import Bounds
from plait.training.updater import Updater

if TYPE_CHECKING:
    from plait.runs.run import Run

TIMED_UPDATES = 5


def estimate(run: "Run", trainer: GradientTrainer) -> float:
    """Seconds for all the updates, from timing a few. Validation is not counted."""
    feed = Feed(run, run._split("train"), training=True)
    plan = feed.plan(trainer.options.batch_tokens, [0])
    updater = Updater(run, trainer, feed)
    for batches in (plan[:1], plan[:TIMED_UPDATES]):  # the first update pays for allocation
        for step, indices in enumerate(batches, 1):
            updater.update(step, indices, rate_factor=0)
        pace = updater.report()["tokens_per_second"]
    bounds = Bounds(trainer.options, len(plan))
    return min(bounds.seconds, bounds.steps / len(plan) * float(feed.sizes.sum()) / pace)
