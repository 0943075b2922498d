"""Lends a run's first stack to a task that needs nothing more, such as giving vectors."""

from collections.abc import Mapping

from torch import Tensor, nn

from plait.config.layering import Overrides
from plait.config.recipe import Recipe
from plait.interfaces import Task
from plait.runs.weights import weights_of

OF_THE_TASK = ("data", "init", "freeze", "search", "combine", "target_tokenizer", "model.tie")
OF_THE_TARGET = ("model.decoder", "model.target_embedding")


def lent(stored: Recipe, overrides: Overrides) -> Recipe | None:
    """The recipe less all that served its own task, if `overrides` name one that reads any run."""
    task = stored.override(overrides).options.task.part
    assert task is not None and issubclass(task, Task)
    if task is stored.options.task.part or not task.reads_any_run:
        return None
    unread = OF_THE_TARGET if stored.options.model.encoder else ()
    return stored.override({"objectives": [], **dict.fromkeys([*OF_THE_TASK, *unread])})


def needed(stored: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    return {name: stored[name] for name in weights_of(model) if name in stored}
