"""Fits a model to a corpus."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from plait.interfaces.listener import Event
from plait.interfaces.options import option
from plait.interfaces.part import Part

if TYPE_CHECKING:
    from plait.runs.run import Run


class Trainer(Part, kind="trainer"):
    """A recipe's `train` section. Gradient descent is one way to train; counting is another."""

    validates: ClassVar[bool] = True
    """Whether a validation split is carved for it, where the data has none."""

    class Options(Part.Options):
        seed: int = option(
            1, "Fixes the first weights, the batch order and dropout.", ge=0, lt=2**63
        )

    options: Options

    def check(self, run: "Run") -> None:
        """Refuse a run that this trainer cannot fit. Its model has shapes but no weights yet."""

    def estimate(self, run: "Run") -> float:
        """About how many seconds `fit` would take, or 0 if unknown. It may spoil the weights."""
        return 0.0

    @abstractmethod
    def fit(self, run: "Run") -> None:
        """Leave the final weights in `run.model`, going on from what `run.folder` holds."""

    def save_checkpoint(
        self, run: "Run", step: int, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]
    ) -> None:
        """Save what resuming needs, atomically and with a checksum. `notes` must be JSON-ready."""
        from plait.runs.folder import RunFolder
        from plait.training import checkpoints

        assert run.folder is not None
        checkpoints.save(RunFolder(run.folder).checkpoints, step, tensors, notes)

    def load_checkpoint(self, run: "Run") -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """Return the tensors and notes of the newest checkpoint that is not damaged, if any."""
        from plait.runs.folder import RunFolder
        from plait.training import checkpoints

        assert run.folder is not None
        return checkpoints.load(RunFolder(run.folder).checkpoints)

    def record(self, run: "Run", event: Event) -> None:
        """Show an event of `fit`, and add it to the run's metrics. `start` begins them anew.

        A `train` event has at least the values `loss` and `tokens_per_second`.
        """
        from plait.training.journal import record

        record(run, event)
