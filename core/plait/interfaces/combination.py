"""The interface of a recipe's `combine` section."""

from abc import abstractmethod
from collections.abc import Sequence

from plait.interfaces.context import RunContext
from plait.interfaces.search import Scorer
from plait.registry.part import Part


class Combination(Part, kind="combination"):
    """Joins other runs to a run's own model, in scoring and search but never in training."""

    def check(self, run: RunContext) -> None:
        """Refuse a run that it cannot serve. By default, that is one which generates no text."""
        if not run.model.writes:
            raise self.options.refuse(
                None, f"the task {run.task.name} cannot be combined in this way. Remove it."
            )

    @abstractmethod
    def combine(self, run: RunContext, own: Scorer) -> Scorer:
        """Return the scorer to use in place of the run's `own`. It is called once."""

    def vote(
        self, run: RunContext, inputs: Sequence[str], own: Sequence[dict[str, float]]
    ) -> list[dict[str, float]]:
        """Return each input's probabilities by label, in place of a classifier's `own`."""
        raise self.options.refuse(None, "is for models that write text. Classifiers take ensemble.")
