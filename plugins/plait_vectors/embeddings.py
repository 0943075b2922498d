"""Words as bags of character n-grams (Bojanowski et al. 2017).
Weighted counts of tokens (Spärck Jones 1972).
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from plait.interfaces import Batch, Embedding, Tokenizer, Vocabulary, option


class FastText(Embedding, name="fasttext"):
    """fastText: a word's own vector and those of its character n-grams (Bojanowski et al. 2017).

    x = mean of E[word] and G[hash(g) mod buckets] for each n-gram g of "<word>"

    A word outside the vocabulary has the mean of its n-grams.
    """

    class Options(Embedding.Options):
        dim: int | None = option(None, "Width. The model's `dim` if not set.", ge=1)
        shortest: int = option(3, "Characters in the shortest n-gram.", ge=1)
        longest: int = option(6, "Characters in the longest.", ge=1)
        buckets: int = option(500_000, "Vectors that all n-grams share.", ge=1, lt=2**31)

    options: Options

    def __init__(self, options: Options, vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options, vocabulary, dim := options.dim or dim)
        if options.longest < options.shortest:
            raise options.refuse(
                "longest", f"is below `shortest`. Give {options.shortest} or more."
            )
        self.words = nn.Parameter(torch.empty(vocabulary.size, dim).normal_())
        self.ngrams = nn.Parameter(torch.empty(options.buckets, dim).normal_())
        self.offsets: Tensor  # token n's buckets are members[offsets[n] : offsets[n + 1]]
        self.members: Tensor
        self._hold([""] * vocabulary.size)

    @property
    def table(self) -> nn.Parameter:
        return self.words

    def read_vocabulary(self, tokenizer: Tokenizer) -> None:
        spelt = {id_: word for word, id_ in tokenizer.words().items()}
        self._hold([spelt.get(id_, "") for id_ in range(len(self.words))])

    def forward(self, batch: Batch, side: str) -> Tensor:
        ids, which = batch[side].unique(return_inverse=True)
        sizes = self.offsets[ids + 1] - self.offsets[ids]
        starts = sizes.cumsum(0) - sizes
        shifts = (self.offsets[ids] - starts).repeat_interleave(sizes)
        members = self.members[shifts + torch.arange(len(shifts), device=ids.device)]
        sums = nn.functional.embedding_bag(members, self.ngrams, starts, mode="sum")
        return nn.functional.embedding(which, (self.words[ids] + sums) / (1 + sizes[:, None]))

    def token_vectors(self) -> Tensor:
        sums = nn.functional.embedding_bag(self.members, self.ngrams, self.offsets[:-1], mode="sum")
        return (self.words + sums) / (1 + self.offsets.diff()[:, None])

    def spell(self, words: Sequence[str]) -> Tensor:
        offsets, members = self._buckets(words)
        return nn.functional.embedding_bag(members, self.ngrams, offsets[:-1], mode="mean")

    def _hold(self, words: Sequence[str]) -> None:
        for name, tensor in zip(("offsets", "members"), self._buckets(words), strict=True):
            self.register_buffer(name, tensor, persistent=False)  # the tokenizer is what is saved

    def _buckets(self, words: Sequence[str]) -> tuple[Tensor, Tensor]:
        lengths = range(self.options.shortest, self.options.longest + 1)
        offsets, hashes = [0], list[int]()
        for marked in (f"<{word}>" if word else "" for word in words):
            ngrams = (marked[at : at + n] for n in lengths for at in range(len(marked) - n + 1))
            hashes.extend(zlib.crc32(ngram.encode()) for ngram in ngrams)
            offsets.append(len(hashes))
        members, device = np.array(hashes, np.int64) % self.options.buckets, self.words.device
        return torch.tensor(offsets, device=device), torch.from_numpy(members).to(device)


class TfIdf(Embedding, name="tfidf"):
    """A text's sparse tf-idf or one-hot features, through a linear layer. For the `bag` encoder.

    f[t] = tf(t) · (1 + log((1 + N) / (1 + texts with t))), scaled to length 1, as in scikit-learn

    Each token carries its share of f · W, so that the mean of a text's vectors is f · W.
    """

    class Options(Embedding.Options):
        dim: int | None = option(None, "Width. The model's `dim` if not set.", ge=1)
        tf: Literal["count", "log", "binary"] = option(
            "count", "A token's frequency in a text: its count, 1 + log of that, or 1."
        )
        idf: bool = option(True, "Weigh down the tokens that many texts have.")

    options: Options

    def __init__(self, options: Options, vocabulary: Vocabulary, dim: int) -> None:
        super().__init__(options, vocabulary, options.dim or dim)
        self.weight = nn.Parameter(torch.zeros(vocabulary.size, self.output_dim))
        self.control = sorted(vocabulary.control)
        self.idf: Tensor
        self.register_buffer("idf", torch.ones(vocabulary.size))
        self.idf[self.control] = 0

    def survey(self, batches: Iterable[Batch], side: str) -> None:
        if side == "target":
            raise self.options.refuse(
                None, "tfidf weighs whole texts, so a decoder would see ahead. Use an encoder."
            )
        if self.options.idf:
            texts, holding = 0, torch.zeros(len(self.idf))
            for batch in batches:
                texts += len(batch[side])
                ids = self._cells(batch, side).unique() % len(self.idf)
                holding += ids.bincount(minlength=len(self.idf))
            self.idf.copy_(1 + ((1 + texts) / (1 + holding)).log())
            self.idf[self.control] = 0

    def features(self, batch: Batch, side: str = "source") -> Tensor:
        """f for each text, as a sparse [B, V] tensor."""
        shares, size = self._shares(batch, side), len(self.idf)
        cells = self._cells(batch, side)[shares > 0]
        places, shape = torch.stack([cells // size, cells % size]), (len(shares), size)
        sparse = torch.sparse_coo_tensor(places, shares[shares > 0], shape, check_invariants=False)
        return sparse.coalesce()

    def forward(self, batch: Batch, side: str) -> Tensor:
        shares = self._shares(batch, side) * batch[f"{side}.mask"].sum(1, keepdim=True)
        return nn.functional.embedding(batch[side], self.weight) * shares.unsqueeze(-1)

    def _cells(self, batch: Batch, side: str) -> Tensor:
        """A number for each token that only its repeats in the same text share: [B, T]."""
        ids = batch[side].masked_fill(~batch[f"{side}.mask"], self.control[0])
        return ids + len(self.idf) * torch.arange(ids.size(0), device=ids.device).unsqueeze(1)

    def _shares(self, batch: Batch, side: str) -> Tensor:
        """Each token's value in f, divided among its repeats: [B, T]."""
        cells = self._cells(batch, side)
        _, which, repeats = cells.unique(return_inverse=True, return_counts=True)
        counts: Tensor = repeats[which].to(self.idf)
        tf = {"count": counts, "log": 1 + counts.log(), "binary": counts.sign()}[self.options.tf]
        values = tf * self.idf[cells % len(self.idf)]
        lengths = (values.square() / counts).sum(1, keepdim=True).sqrt()
        return values / counts / lengths.clamp(min=1e-12)
