"""Gives each token of one run the frozen vectors that another run finds for the same text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from hashlib import blake2b
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from plait.config.starting import FeatureOptions
from plait.data.batching import in_batches
from plait.data.shelf import Shelf
from plait.data.spellings import unknown_words
from plait.interfaces import Batch, Tokenizer, Unknown
from plait.model.model import Model

if TYPE_CHECKING:
    from plait.runs.run import Run

Span = tuple[int, int]
TOKENS_AT_ONCE = 2048
OTHERS_KEPT = 1 << 29
"""Bytes kept beside the training examples' features. That spares most validations the work."""


class Extractor:
    """The two runs may split text differently. A token gets the mean of those that it overlaps.

    Attributes:
        training_batches: their features are worked out as training begins, and kept. Each thus
            has the same neighbours, and a resumed run gets the same bits.
    """

    def __init__(self, backbone: "Run", options: FeatureOptions, reader: Tokenizer) -> None:
        self.backbone, self.options, self.reader = backbone, options, reader
        self.side = backbone.model.input_side
        self.tokenizer = backbone.tokenizers[self.side]
        self.frame = partial(backbone.task.frame, backbone)
        stack = backbone.model.encoder or backbone.model.decoder
        self.room = stack.limit - len(self.frame([])[0]) if stack and stack.limit else None
        self.training_batches: Callable[[], Iterable[Batch]] | None = None
        self.shelf, self.most = Shelf(), float(OTHERS_KEPT)

    def __call__(self, batch: Batch, width: int) -> Tensor:
        if torch.is_grad_enabled() and (batches := self.training_batches):
            self.training_batches, self.most = None, float("inf")
            for each in batches():
                self._features(each, width)
            self.most = self.shelf.size + OTHERS_KEPT
        return self._features(batch, width).to(batch["source"].device)

    def _features(self, batch: Batch, width: int) -> Tensor:
        stretches = list(self._stretches(batch))
        wanted = {key: ids for _, _, ids, key in stretches if key not in self.shelf}
        new = dict(zip(wanted, self._read(list(wanted.values()), width), strict=True))
        for key, vectors in new.items() if self.shelf.size < self.most else ():
            self.shelf[key] = {"vectors": vectors}
        features = torch.zeros(*batch["source"].shape, width)
        for row, start, ids, key in stretches:
            found = new[key] if key in new else self.shelf[key]["vectors"]
            features[row, start : start + len(ids)] = found
        return features

    def _stretches(self, batch: Batch) -> Iterator[tuple[int, int, list[int], bytes]]:
        """Each run of text tokens: its row, its first place, its ids, and a key for it."""
        vocabulary = self.reader.vocabulary
        control = vocabulary.control - {vocabulary.unk}
        unknown, rows = unknown_words(batch, "source", vocabulary.unk), batch["source"].tolist()
        for (row, place), word in unknown.items():
            rows[row][place] = Unknown(rows[row][place]).of(word)
        for row, length in enumerate(batch["source.mask"].sum(1).tolist()):
            start = 0
            for is_control, run in groupby(rows[row][:length], control.__contains__):
                ids = list(run)
                if not is_control:
                    spelt = repr([getattr(each, "text", each) for each in ids])
                    yield row, start, ids, blake2b(spelt.encode(), digest_size=16).digest()
                start += len(ids)

    @torch.no_grad()
    def _read(self, stretches: list[list[int]], width: int) -> list[Tensor]:
        texts = self.reader.decode(stretches)
        states = self._states(self.tokenizer.encode(texts), width)
        ours = map(self._spans, stretches, texts)
        weights = map(_overlaps, ours, self.tokenizer.spans(texts))
        with torch.autocast("cpu", enabled=False):
            return [each @ own for each, own in zip(weights, states, strict=True)]

    def _states(self, encoded: list[list[int]], width: int) -> list[Tensor]:
        """For each text, [tokens, width]. One that is too long is read a piece at a time."""
        framed = {
            (number, start): self.frame(ids[start : start + (self.room or len(ids))])
            for number, ids in enumerate(encoded)
            for start in range(0, len(ids), self.room or max(len(ids), 1))
        }
        states = [torch.zeros(len(ids), width) for ids in encoded]
        examples = {key: {self.side: ids} for key, (ids, _) in framed.items()}
        device = self.backbone.device
        for keys, batch in in_batches(examples, TOKENS_AT_ONCE, device):
            with torch.autocast(device.type, enabled=False):
                layers = torch.cat(layers_of(self.backbone.model, batch, self.options), -1).cpu()
            for (number, start), row in zip(keys, layers, strict=True):
                own = states[number][start:][: self.room]
                own.copy_(row[framed[number, start][1] :][: len(own)])
        return states

    def _spans(self, ids: list[int], text: str) -> list[Span]:
        if self.reader.encode([text])[0] == ids:
            return self.reader.spans([text])[0]
        # It was cut inside a word or the like, so each token has what it adds in decoding.
        ends = map(len, self.reader.decode([ids[:count] for count in range(len(ids) + 1)]))
        return [(min(start, end - 1), end) for start, end in pairwise(ends)]


def layers_of(backbone: Model, batch: Batch, options: FeatureOptions) -> list[Tensor]:
    """The chosen ones among the embedding and the layers of the first stack, each [B, S, *]."""
    side = backbone.input_side
    layers = [backbone.embedding_of(side)(batch, side)]
    memory = backbone.encode(batch)
    if memory is None and backbone.decoder is not None:
        memory = backbone.decode(batch, backbone.decoder.start(continues=False))
    layers += memory.layers if memory else ()
    if isinstance(chosen := options.layers, str):
        return layers[-1:] if chosen == "top" else [each for each in layers if each.size(-1)]
    if not all(-len(layers) <= number < len(layers) for number in chosen):
        raise options.refuse(
            "layers", f"{options.source} has layers 0 to {len(layers) - 1}. Choose among those."
        )
    return [layers[number] for number in chosen]


def _overlaps(ours: Sequence[Span], theirs: Sequence[Span]) -> Tensor:
    """[ours, theirs], in which a row is the weights of a mean, or all zeros."""
    one, other = (torch.tensor(each).view(-1, 2) for each in (ours, theirs))
    shared = ((other[:, 0] < one[:, 1:]) & (other[:, 1] > one[:, :1])).float()
    return shared / shared.sum(1, keepdim=True).clamp(min=1)
