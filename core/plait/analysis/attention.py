"""The attention weights of a run's model on one input, for reports and plots."""

import threading
from typing import Any, NamedTuple

from torch import nn

from plait.data.inference import attention_maps
from plait.errors import PlaitError
from plait.interfaces import Attention, Batch, Task
from plait.nn import record_attention
from plait.run import Run

NO_ATTENTION = "this model has no attention, so there is nothing to draw."


class AttentionKind(NamedTuple):
    """The title and the axis labels of one kind of attention map."""

    title: str
    queries: str
    keys: str


KINDS = {
    "cross": AttentionKind("Cross-attention", "output token (query)", "input token (key)"),
    "encoder": AttentionKind("Encoder self-attention", "query token", "key token"),
    "decoder": AttentionKind("Decoder self-attention", "query token", "key token"),
}


def has_attention(run: Run) -> bool:
    return any(isinstance(module, Attention) for module in run.model.modules())


def explain_prediction(run: Run, text: str) -> dict[str, Any]:
    """Return the prediction for `text` with its attention weights, in `Task.explain`'s format.

    If the task does not implement `explain`, record the self-attention of the model's first stack.
    """
    if type(run.task).explain is not Task.explain:
        return run.predict([text], explain=True)[0]
    if not has_attention(run):
        raise PlaitError(NO_ATTENTION)
    kind, side = ("decoder", "target") if run.model.encoder is None else ("encoder", "source")
    batches: list[Batch] = []
    thread = threading.get_ident()

    def capture_batch(_: nn.Module, args: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread:
            batches.append(args[0])

    with run.model.embedding_of(side).register_forward_pre_hook(capture_batch):
        [record] = run.predict([text], details=True)
    if not batches:
        raise PlaitError(
            f"the task {run.task.name} does not run the model on this text. Give another text."
        )
    return record | {"attention": _self_attention(run, batches[0], kind, side)}


def _self_attention(run: Run, batch: Batch, kind: str, side: str) -> list[dict[str, Any]]:
    """Return each layer's weights for the batch's first row (a long text's first window)."""
    model, mask = run.model, batch[f"{side}.mask"][0]
    with run.components.inference(), record_attention(model) as recorded:
        if model.encoder is None and model.decoder is not None:
            model.decode(batch, model.decoder.start(continues=False))
        else:
            model.encode(batch)
    tokens = run.tokenizers[side].pieces(batch[side][0][mask].tolist())
    unpadded = {
        name: [each[:1, :, mask][..., mask] for each in calls if each.shape[2:] == (len(mask),) * 2]
        for name, calls in recorded.items()
    }
    return [each.to_dict() for each in attention_maps(unpadded, lambda _: (kind, tokens, tokens))]
