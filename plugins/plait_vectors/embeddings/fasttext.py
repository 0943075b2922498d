"""Words as bags of character n-grams (Bojanowski et al. 2017)."""

import zlib
from collections.abc import Sequence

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
