"""The graph of the task `embed`."""

import torch
from torch import Tensor, nn

from plait import PlaitError, Run
from plait.interfaces import Memory
from plait_export.to_onnx.graph import BY_TEXT, BY_WORD, Graph, Tensors, at_places, real_words


class Embedder(Graph):
    """Gives `vectors`: [B, D], or [B, W, D] if the unit is the word."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        if prompt := self.options["prompt"]:
            raise PlaitError(
                "an ONNX export cannot add `task.prompt`. Export with `--set task.prompt=null`, "
                f"and put {prompt!r} before each text."
            )
        run.predict(["."])  # refuses `layers` that the stack lacks, or that cannot be joined
        self.pooling = run.model.heads["pooling"]
        self.by_word = self.options["unit"] == "word"
        self.outputs = {"vectors": BY_WORD if self.by_word else BY_TEXT}
        if self.by_word:
            self.inputs["word_tokens"] = BY_WORD

    def forward(self, inputs: Tensors) -> Tensors:
        embedded, memory = self.read(inputs)
        layers = [memory.layers[n - (n > 0)] if n else embedded for n in self.options["layers"]]
        if not self.by_word:  # only the top layer has the stack's own summary
            units = [memory if x is memory.states else Memory(x, memory.mask) for x in layers]
            return {"vectors": self._pool(units)}
        places, own = _tokens_of_words(inputs["word_tokens"])
        shape = own.size(0) * own.size(1), own.size(2)
        words = [at_places(x, places.flatten(1)).reshape(*shape, x.size(-1)) for x in layers]
        vectors = self._pool([Memory(x, own.flatten(0, 1)) for x in words])
        return {"vectors": vectors.unflatten(0, own.shape[:2]) * real_words(inputs).unsqueeze(-1)}

    def _pool(self, layers: list[Memory]) -> Tensor:
        pooled = [self.pooling(each) for each in layers]
        concat = self.options["join"] == "concat"
        vectors = torch.cat(pooled, dim=1) if concat else torch.stack(pooled).mean(0)
        if self.options["normalize"]:
            vectors = nn.functional.normalize(vectors)
        return vectors[:, : self.options["truncate_dim"]]


def _tokens_of_words(word_tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Places [B, W, N] that start at each word's first token, and which of them are the word's."""
    first, last = word_tokens.split(1, dim=-1)
    # One to spare: a trace must know that the width is not 1, which some poolings treat apart.
    width = (last - first).max().item() + 2
    torch._check(width >= 2)
    places = first + torch.arange(width)
    return places, places <= last
