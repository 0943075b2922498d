"""N-grams with their probabilities, as a trie in three flat arrays."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from plait.interfaces import Vocabulary

MISSING, ROOT = 0, 1
"""The rows that stand for any n-gram not in the table, and for the empty context."""


class Table(nn.Module):
    """One row an n-gram. Its key is `context * radix + word`, where `context` is its prefix's row.

    Orders are stored from the lowest up, each sorted by key. So all the keys ascend, one binary
    search finds any n-gram, and those that share a context are adjacent. Every word is a unigram.

    Attributes:
        start: the word that opens a sentence. It is not `bos`, which may have the id of `eos`.
        predicted: for each word, whether text can hold it.
        log_probabilities: of each row's last word after the others.
        log_backoffs: added to the next lower order's log-probability of a word never seen after
            this row.
    """

    keys: Tensor
    log_probabilities: Tensor
    log_backoffs: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.start = vocabulary.size
        self.radix = vocabulary.size + 1
        self.predicted = torch.ones(self.radix, dtype=torch.bool, device="cpu")
        self.predicted[[self.start, *vocabulary.control - {vocabulary.eos, vocabulary.unk}]] = False
        self.register_buffer("keys", torch.empty(0, dtype=torch.int64))
        self.register_buffer("log_probabilities", torch.empty(0))
        self.register_buffer("log_backoffs", torch.empty(0))

    def __len__(self) -> int:
        return len(self.keys)

    def reset(self) -> None:
        """Keep only the rows MISSING and ROOT, on the CPU."""
        self.keys = torch.tensor([-2, -1], device="cpu")
        self.log_probabilities = torch.zeros(2, device="cpu")
        self.log_backoffs = torch.zeros(2, device="cpu")

    def extend(self, keys: Tensor, log_probabilities: Tensor) -> None:
        """Add the next order, sorted by key, with backoff weights of 1."""
        self.keys = _joined(self.keys, keys)
        self.log_probabilities = _joined(self.log_probabilities, log_probabilities)
        self.log_backoffs = _joined(self.log_backoffs, torch.zeros(1).expand(len(keys)))

    def key(self, contexts: Tensor, words: Tensor) -> Tensor:
        return words.add(contexts, alpha=self.radix)

    def find(self, contexts: Tensor, words: Tensor) -> Tensor:
        """The row of each context followed by its word, or MISSING."""
        keys = self.key(contexts, words).contiguous()
        rows = torch.searchsorted(self.keys, keys).clamp_(max=len(self) - 1)
        return rows.where(self.keys[rows] == keys, MISSING)

    def following(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of all n-grams that extend contexts [N], and which context each extends."""
        first, end = (torch.searchsorted(self.keys, (contexts + i) * self.radix) for i in (0, 1))
        owners = torch.repeat_interleave(end - first)
        shifts = end - (end - first).cumsum(0)
        return torch.arange(len(owners), device=owners.device) + shifts[owners], owners

    def words(self, rows: Tensor, length: int) -> Tensor:
        """The last `length` words of each of rows [N], as [N, length]."""
        columns = []
        for _ in range(length):
            keys = self.keys[rows]
            columns.append(keys % self.radix)
            rows = keys // self.radix
        return torch.stack(columns[::-1], 1)

    def orders(self) -> Iterator[range]:
        """The rows of each order that has any, from the unigrams up."""
        first = ROOT + 1
        while first < len(self):
            end = int(torch.searchsorted(self.keys, first * self.radix))
            yield range(first, end)
            first = end


def _joined(old: Tensor, new: Tensor) -> Tensor:
    """As `torch.cat`, but NumPy asks for huge pages, which makes large arrays much cheaper."""
    return torch.from_numpy(np.concatenate([old.numpy(), new.numpy()]))
