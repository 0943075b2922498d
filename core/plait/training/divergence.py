"""Tells a run that has diverged from one that has trained, however little."""

from itertools import islice
from typing import TYPE_CHECKING

from plait.errors import DivergedError
from plait.model.tally import Tally
from plait.runs.folder import RunFolder
from plait.runs.manifest import Manifest

if TYPE_CHECKING:
    from plait.runs.run import Run

BATCHES = 4
_ADVICE = (
    "In a new folder, try a lower learning rate, a longer `train.schedule.warmup` or "
    "`precision: float32`."
)


def training_loss(run: "Run") -> float | None:
    """Return the loss on a few training batches, always the same, with no dropout.

    The validation loss would not do, since overfitting raises it. A model with no objectives, such
    as a table of counts, has no loss.
    """
    if not run.model.terms:
        return None
    tally, tokens = Tally(run.model), min(1024, run.task.options.batch_tokens)
    with run._scoring():
        for batch in islice(run.batches("train", tokens=tokens), BATCHES):
            tally.add(run.model(batch), run.model.counts(batch))
    return tally.means()["loss"]


def check(run: "Run") -> None:
    """Raise if training has raised the loss by more than 1, and by more than half."""
    assert run.folder is not None
    initial = Manifest.read(RunFolder(run.folder).manifest_file).initial_loss
    if initial is None or (final := training_loss(run)) is None:
        return
    if not final - initial <= max(1.0, abs(initial) / 2):
        raise DivergedError(
            f"training diverged: the loss on training data began at {initial:.3g} and ended at "
            f"{final:.3g}. {_ADVICE}"
        )


def not_finite(step: int) -> DivergedError:
    return DivergedError(
        f"training diverged at step {step}: the loss, its gradient or a weight is NaN or infinite. "
        f"The last good checkpoint, if any, is kept. {_ADVICE}"
    )
