"""Tells a run that has diverged from one that has trained, however little."""

from itertools import islice

from plait.components import Components
from plait.errors import DivergedError
from plait.metrics import MetricAccumulator
from plait.run_folder import Manifest

BATCHES = 4
_ADVICE = (
    "In a new folder, try a lower learning rate, a longer `train.schedule.warmup` or "
    "`precision: float32`."
)


def _training_loss(run: Components) -> float | None:
    """Return the loss on a few training batches, always the same, with no dropout.

    The validation loss would not do, since overfitting raises it. A model with no objectives, such
    as a table of counts, has no loss.
    """
    if not run.model.terms:
        return None
    metrics, tokens = MetricAccumulator(run.model), min(1024, run.task.options.batch_tokens)
    with run.inference():
        for batch in islice(run.batches("train", tokens=tokens), BATCHES):
            metrics.add(run.model(batch), run.model.counts(batch))
    return metrics.means()["loss"]


def record_initial_loss(run: Components) -> None:
    # It is measured when resuming too, so that cached features come from the same batches.
    loss = _training_loss(run)
    if Manifest.read(run.files.manifest_file).initial_loss is None:
        run.files.update_manifest(initial_loss=loss)


def check(run: Components) -> None:
    """Raise if training has raised the loss by more than 1, and by more than half."""
    initial = Manifest.read(run.files.manifest_file).initial_loss
    if initial is None or (final := _training_loss(run)) is None:
        return
    if not final - initial <= max(1.0, abs(initial) / 2):
        raise DivergedError(
            f"training diverged: the loss on training data began at {initial:.3g} and ended at "
            f"{final:.3g}. {_ADVICE}"
        )


def ceiling(run: Components) -> float | None:
    """Return the training loss that a trial must not stay above. Other runs may yet recover."""
    initial = Manifest.read(run.files.manifest_file).initial_loss if run.is_trial else None
    return None if initial is None else initial + max(2.0, abs(initial))


def blown_up(step: int, since: int, ceiling: float) -> DivergedError:
    return DivergedError(
        f"training diverged at step {step}: the loss has been above {ceiling:.3g}, far above its "
        f"initial value, since step {since}. {_ADVICE}"
    )


def not_finite(step: int) -> DivergedError:
    return DivergedError(
        f"training diverged at step {step}: the loss, its gradient or a weight is NaN or infinite. "
        f"The last good checkpoint, if any, is kept. {_ADVICE}"
    )
