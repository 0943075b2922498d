"""Words as directions."""

import difflib
import unicodedata
from functools import cached_property

import torch
from torch import Tensor, nn

from plait import Run

SUGGESTIONS = 3
SUGGESTED_FROM = 100_000
"""The commonest words. Comparing spellings is slow."""


class Space:
    """A run's words, commonest first, and their `vectors` [V, D] at length 1."""

    def __init__(self, run: Run) -> None:
        self.tokenizer, self.embedding = run.tokenizers["source"], run.model.embedding_of("source")
        ids, table = self.tokenizer.words(), self.embedding.token_vectors()
        assert table is not None
        self.words, self._ids, self._table = list(ids), list(ids.values()), table.detach()
        self.rows = {word: row for row, word in enumerate(self.words)}

    @cached_property
    def vectors(self) -> Tensor:
        return self.unit(slice(None))

    def unit(self, rows: slice | list[int]) -> Tensor:
        ids = self._ids[rows] if isinstance(rows, slice) else [self._ids[row] for row in rows]
        found = self._table[ids].float()
        return nn.functional.normalize(found, dim=1, out=found)

    def row(self, word: str) -> int | None:
        """That of the word as typed, or else as the tokenizer would write it."""
        if word not in self.rows and len(ids := self.tokenizer.encode([word])[0]) == 1:
            if ids[0] in self.tokenizer.vocabulary.control:
                return None
            [written] = self.tokenizer.decode([ids])
            if len(written) < len(unicodedata.normalize("NFC", word)):
                return None  # the tokenizer dropped some of it, as it does the digits of 1990s
            word = written
        return self.rows.get(word)

    def vector(self, word: str) -> Tensor | None:
        """As it was learned, or made from its letters if the embedding can."""
        if (row := self.row(word)) is not None:
            return self._table[self._ids[row]].float()
        spelt = self.embedding.spell([word if self._cased else word.lower()])
        return None if spelt is None or not spelt.any() else spelt[0].detach().float()

    def suggestions(self, word: str) -> list[str]:
        recased = [each for each in (word.lower(), word.title(), word.upper()) if each in self.rows]
        near = difflib.get_close_matches(word.lower(), self.words[:SUGGESTED_FROM], SUGGESTIONS)
        return list(dict.fromkeys([*recased, *near]))[:SUGGESTIONS]

    @cached_property
    def _cased(self) -> bool:
        return any(word != word.lower() for word in self.words)


def nearest(
    vectors: Tensor, query: Tensor, count: int, without: frozenset[int] = frozenset()
) -> list[tuple[int, float]]:
    """The rows of `vectors`, which have length 1, closest to `query`, each with its cosine."""
    cosines = vectors @ nn.functional.normalize(query.to(vectors), dim=0)
    values, rows = torch.topk(cosines, min(count + len(without), len(cosines)))
    found = zip(rows.tolist(), values.tolist(), strict=True)
    return [(row, cosine) for row, cosine in found if row not in without][:count]
