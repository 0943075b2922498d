"""Counts pairs of words in bounded memory.
Global vectors (Pennington et al. 2014).
"""

import itertools
import tempfile
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from plait import Model, PlaitError
from plait.interfaces import Batch, Loss, Outputs, option
from plait_vectors.objective import Static, Text, near_zero

HELD = 1 << 21
"""About the most pairs that are in memory at once."""
EDGES = np.arange(1 << 12, dtype=np.uint64) << np.uint64(52)
"""Cuts the keys into equal ranges."""
SCRAMBLE = 0x9E3779B97F4A7C15
"""Odd, so that multiplying by it can be undone."""
ENTRY = np.dtype([("key", np.uint64), ("count", np.float32)])


class Pairs(NamedTuple):
    """Each time that two words stand within a window of each other."""

    left: NDArray[np.intp]
    right: NDArray[np.intp]
    """Places in the text."""
    keys: NDArray[np.uint64]
    weights: NDArray[np.float32]
    """1 / distance. A word beside itself counts both ways round."""

    @classmethod
    def of(cls, text: Text, window: int) -> "Pairs":
        distances = range(1, window + 1)
        found = [np.flatnonzero(text.rows[d:] == text.rows[:-d]) for d in distances]
        left, apart = np.concatenate(found), np.repeat(distances, list(map(len, found)))
        first, second = text.words[left], text.words[left + apart]
        packed = np.minimum(first, second) << 32 | np.maximum(first, second)
        keys = packed.view(np.uint64) * np.uint64(SCRAMBLE)
        return cls(left, left + apart, keys, ((1 + (first == second)) / apart).astype(np.float32))


class Cooccurrences:
    """The symmetric table X, with each pair of words once, mapped from temporary files.

    It is sorted by a scrambled key. So a pair is found by bisection, reading in order is as good
    as shuffling, and equal ranges of keys hold equal shares, which are summed one at a time.
    """

    def __init__(self, texts: Iterable[Text], window: int) -> None:
        try:
            with (
                tempfile.TemporaryFile() as spilled,
                tempfile.TemporaryFile() as keys,
                tempfile.TemporaryFile() as counts,
            ):
                _merge(spilled, self._spill(texts, window, spilled), keys, counts)
                self.keys, self.counts = _mapped(keys, np.uint64), _mapped(counts, np.float32)
        except OSError as error:
            raise PlaitError(
                f"GloVe's counts could not be written ({error.strerror or error}). Free some "
                "space, or set TMPDIR to a larger disk.",
                file=tempfile.gettempdir(),
            ) from error

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        """The count of each pair, which is 0 for one never seen."""
        places = self.keys.searchsorted(keys).clip(max=len(self) - 1)
        return self.counts[places] * (self.keys[places] == keys)  # type: ignore[no-any-return]

    def read(self, part: slice) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
        """Some pairs: the lower id, the higher, and the count."""
        packed = (self.keys[part] * np.uint64(pow(SCRAMBLE, -1, 1 << 64))).view(np.int64)
        return packed >> 32, packed & 0xFFFFFFFF, np.array(self.counts[part])

    def _spill(self, texts: Iterable[Text], window: int, file: IO[bytes]) -> NDArray[np.intp]:
        """Write sorted runs. Gives, for each, where the ranges of keys start and the last ends."""
        held: list[tuple[Any, Any]] = []
        borders, written = [], 0
        for text in itertools.chain(texts, [None]):
            if text is not None:
                held.append(Pairs.of(text, window)[2:])
            if held and (text is None or sum(len(keys) for keys, _ in held) >= HELD):
                run = _summed(*map(np.concatenate, zip(*held, strict=True)))
                file.write(run.data)
                borders.append(written + np.append(run["key"].searchsorted(EDGES), len(run)))
                held, written = [], written + len(run)
        if not written:
            raise PlaitError("no record has two known words, so GloVe has nothing to count.")
        return np.array(borders)


def _merge(
    spilled: IO[bytes], borders: NDArray[np.intp], keys: IO[bytes], counts: IO[bytes]
) -> None:
    def entries(start: int, stop: int) -> NDArray[np.void]:
        spilled.seek(start * ENTRY.itemsize)
        return np.frombuffer(spilled.read((stop - start) * ENTRY.itemsize), ENTRY)

    turns = min(1 + int(borders[-1, -1]) // HELD, len(EDGES))
    for low, high in itertools.pairwise(np.linspace(0, len(EDGES), turns + 1, dtype=int)):
        found = np.concatenate([entries(run[low], run[high]) for run in borders])
        merged = _summed(found["key"], found["count"])
        keys.write(merged["key"].tobytes())
        counts.write(merged["count"].tobytes())


def _summed(keys: NDArray[np.uint64], counts: NDArray[np.float32]) -> NDArray[np.void]:
    distinct, which = np.unique(keys, return_inverse=True)
    entries = np.empty(len(distinct), ENTRY)
    entries["key"], entries["count"] = distinct, np.bincount(which, counts)
    return entries


def _mapped(file: IO[bytes], dtype: type[Any]) -> NDArray[Any]:
    """The mapping outlives the file's name and its handle."""
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r"))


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
