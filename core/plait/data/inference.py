"""Helpers that task plugins share to run text through a model and to explain the result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from plait.data.batching import map_batches
from plait.errors import PlaitError
from plait.interfaces import Batch, Decoder, Example, Memory, RunContext

Key = TypeVar("Key")
Result = TypeVar("Result")


class Backbone:
    """The only stack of a run's model, an encoder or a decoder, together with its tokenizer.

    Attributes:
        side: the key under which a batch holds the stack's token ids, `source` or `target`.
    """

    def __init__(self, run: RunContext) -> None:
        self.run = run
        self.stack, self.side = run.model.sole_stack(), run.model.input_side
        self.tokenizer = run.tokenizers[self.side]

    def text_capacity(self, max_length: int, *, pair: bool = False) -> int:
        """Return how many of `max_length` positions remain for text beside the special tokens."""
        special = len(self.tokenizer.frame([], [] if pair else None)[0])
        if max_length - special < 1 + pair:
            raise PlaitError(
                f"{max_length} positions leave no room for text beside {special} special tokens. "
                "Raise the task's length limit, or the model's."
            )
        return max_length - special

    def segment_ids(self, first: Sequence[int], length: int) -> list[int]:
        """Return the token type ids of a pair of `length` tokens, whose first text is `first`."""
        boundary = len(self.tokenizer.frame(first)[0])
        return [int(position >= boundary) for position in range(length)]

    def forward(self, batch: Batch) -> Memory:
        """Return the stack's hidden states for a batch."""
        if isinstance(self.stack, Decoder):
            return self.run.model.decode(batch, self.stack.start(continues=False))
        memory = self.run.model.encode(batch)
        assert memory is not None
        return memory

    def map_batches(
        self,
        function: Callable[[list[Key], Batch], Iterable[Result]],
        examples: Mapping[Key, Example],
    ) -> dict[Key, Result]:
        """Call `plait.data.map_batches` with the run's device and its task's `batch_tokens`."""
        return map_batches(function, examples, self.run.task.options.batch_tokens, self.run.device)


class AttentionMap(NamedTuple):
    """One layer's attention `weights`, [heads, queries, keys], with the tokens on both axes."""

    kind: str
    layer: int
    module: str
    queries: list[str]
    keys: list[str]
    weights: Tensor

    def to_dict(self) -> dict[str, Any]:
        """Return the map as an item of the `attention` list that `Task.explain` gives."""
        return self._asdict() | {"weights": self.weights.double().round(decimals=5).tolist()}


def attention_maps(
    recorded: Mapping[str, Sequence[Tensor]],
    axes: Callable[[str], tuple[str, list[str], list[str]]],
) -> list[AttentionMap]:
    """Label the weights that `plait.nn.record_attention` recorded for a batch of one example.

    `axes(module_name)` returns that attention's kind, its query tokens and its key tokens. Layers
    are numbered from 1. Attention over anything but these tokens is skipped.
    """
    maps: list[AttentionMap] = []
    for name, passes in recorded.items():
        kind, queries, keys = axes(name)
        for weights in passes:
            if weights.shape[2:] == (len(queries), len(keys)):
                maps.append(AttentionMap(kind, 0, name, queries, keys, weights[0].cpu()))
    numbers = {
        kind: iter(_layer_numbers([each.module for each in maps if each.kind == kind]))
        for kind in {each.kind for each in maps}
    }
    return [each._replace(layer=next(numbers[each.kind])) for each in maps]


def _layer_numbers(modules: list[str]) -> Sequence[int]:
    """Number attentions by the index in their names, since a hybrid has layers without any.

    If that does not tell them apart, as when a layer is used twice, they are counted in order.
    """
    indices = [next(filter(str.isdecimal, name.split(".")), "") for name in modules]
    if all(indices) and len(set(indices)) == len(indices):
        return [int(each) + 1 for each in indices]
    return range(1, len(modules) + 1)
