"""A run's attention on one input, whether or not its task explains itself."""

import threading
from typing import Any

from torch import nn

from plait.errors import PlaitError
from plait.interfaces import Attention, Batch, Task
from plait.nn import record_attention
from plait.runs.run import Run


def attends(run: Run) -> bool:
    return any(isinstance(each, Attention) for each in run.model.modules())


def explained(run: Run, text: str) -> dict[str, Any]:
    """A record as `Task.explain` gives. A task that gives none has its first stack watched."""
    if type(run.task).explain is not Task.explain:
        return run.predict([text], explain=True)[0]
    if not attends(run):
        raise PlaitError("this model does not attend, so there is nothing to draw.")
    kind, side = ("decoder", "target") if run.model.encoder is None else ("encoder", "source")
    read: list[Batch] = []
    thread = threading.get_ident()

    def note(_: nn.Module, given: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread:
            read.append(given[0])

    with run.model.embedding_of(side).register_forward_pre_hook(note):
        [record] = run.predict([text], details=True)
    if not read:
        raise PlaitError(f"the task {run.task.name} answers this text unread. Give another.")
    return record | {"attention": _maps(run, read[0], kind, side)}


def _maps(run: Run, batch: Batch, kind: str, side: str) -> list[dict[str, Any]]:
    """Those of the batch's first row: the first window, if the text needed several."""
    model, real = run.model, batch[f"{side}.mask"][0]
    with run._scoring(), record_attention(model) as recorded:
        if model.encoder is None and model.decoder is not None:
            model.decode(batch, model.decoder.start(continues=False))
        else:
            model.encode(batch)
    tokens = run.tokenizers[side].pieces(batch[side][0][real].tolist())
    square = [
        (name, each[0][:, real][:, :, real].tolist())
        for name, passes in recorded.items()
        for each in passes
        if each.shape[2:] == (len(real), len(real))
    ]
    axes = {"kind": kind, "queries": tokens, "keys": tokens}
    return [
        axes | {"layer": layer, "module": name, "weights": weights}
        for layer, (name, weights) in enumerate(square, 1)
    ]
