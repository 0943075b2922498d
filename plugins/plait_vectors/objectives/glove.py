"""Global vectors (Pennington et al. 2014)."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from plait import Model, PlaitError
from plait.interfaces import Batch, Loss, Outputs, option
from plait_vectors.objectives.cooccurrence import SCRAMBLE, Cooccurrences, Pairs
from plait_vectors.objectives.static import Static, Text, near_zero


class Glove(Static, name="glove"):
    """GloVe: weighted least squares on co-occurrence counts (Pennington et al. 2014).

    loss = Σᵢⱼ min(Xᵢⱼ / x_max, 1)^power · (wᵢ · cⱼ + aᵢ + bⱼ − log Xᵢⱼ)²

    Two words d apart add 1/d to X. The embedding holds the paper's final vectors, w + c. In a
    batch of text, each meeting of two words takes the share of their term that it added to X, so
    that an epoch sums every term once. Common words are first subsampled, as in word2vec, which
    the paper does not do and Levy et al. (2015) do.
    """

    usual_rate = 0.05

    class Options(Static.Options):
        window: int = option(10, "Words to either side that are counted.", ge=1)
        x_max: float = option(100, "The count from which pairs weigh alike.", gt=0)
        power: float = option(0.75, "How fast a pair's weight grows with its count.", ge=0)

    options: Options

    def __init__(self, options: Options, model: Model) -> None:
        super().__init__(options, model)
        self.contexts = nn.Parameter(near_zero(torch.empty(self.size, self.dim)))
        self.biases = nn.Parameter(torch.zeros(self.size, 2))
        self._counted: Cooccurrences | None = None

    @property
    def cooccurrences(self) -> Cooccurrences:
        if self._counted is None:
            raise PlaitError(
                "GloVe's counts are not stored with a run, so a loaded one has no loss. "
                "`plait.build` and `plait.train` count them."
            )
        return self._counted

    def survey(self, batches: Iterable[Batch]) -> None:
        super().survey(batches)
        self._counted = Cooccurrences(map(self.thinned, batches), self.options.window)

    def thinned(self, batch: Batch) -> Text:
        """Subsampled by a hash of each row, so that training meets the pairs that were counted."""
        text, ids = Text.of(batch), batch["source"].numpy() * batch["source.mask"].numpy()
        columns = text.places % ids.shape[1]
        seeds = (ids @ np.arange(1, ids.shape[1] + 1))[text.rows]
        hashed = ((seeds << 16) + columns).view(np.uint64)
        for _ in range(2):
            hashed = (hashed ^ hashed >> np.uint64(31)) * np.uint64(SCRAMBLE)
        return text.only(hashed / 2**64 < self.chances[text.words])

    def importance(self, counts: Tensor) -> Tensor:
        return (counts / self.options.x_max).clamp(max=1) ** self.options.power

    def prepare(self, batch: Batch, generator: torch.Generator) -> Batch:
        text = self.thinned(batch)
        pairs = Pairs.of(text, self.options.window)
        # In held-out text, a pair that training never saw has been seen this once.
        counts = np.maximum(self.cooccurrences.find(pairs.keys), pairs.weights)
        same = text.words[pairs.left] == text.words[pairs.right]  # X has one term for both orders
        found = {
            "places": text.places[np.stack([pairs.left, pairs.right])],
            "counts": counts,
            "shares": (pairs.weights / counts / (1 + same)).astype(np.float32),
        }
        return batch | {f"glove.{key}": torch.from_numpy(each) for key, each in found.items()}

    def count(self, batch: Batch) -> int:
        return int(batch["source.mask"].sum())

    def loss(self, outputs: Outputs, batch: Batch) -> Loss:
        places, counts = batch["glove.places"], batch["glove.counts"]
        ids, take = batch["source"].flatten(), nn.functional.embedding
        contexts, biases = take(ids, self.contexts), take(ids, self.biases)
        words = self.embedded(outputs) - contexts
        others = places.flip(0)  # each of the two is the other's context
        guesses = (take(places, words) * take(others, contexts)).sum(-1)
        errors = (
            guesses + take(places, biases)[..., 0] + take(others, biases)[..., 1] - counts.log()
        )
        return Loss((batch["glove.shares"] * self.importance(counts) * errors.square()).sum())
