"""A softmax whose sum is estimated from a part of the vocabulary (Jean et al. 2015)."""

from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor, nn

from plait.interfaces import Batch, Vocabulary
from plait.nn import cross_entropy, sampled_logits

SURVEYED_BATCHES = 500
"""About ten million tokens, which is enough to tell the common ones."""


class Sampler:
    """Draws each token with the chance min(1, `common` / its rank).

    Attributes:
        ranks: from 1, by frequency once `rank` has counted. A control token keeps its id's place.
    """

    def __init__(self, vocabulary: Vocabulary, common: int) -> None:
        self.control, self.common = vocabulary.control, common
        self.ranks = torch.arange(1, vocabulary.size + 1, device="cpu")

    def rank(self, tokens: Iterable[Tensor]) -> None:
        """`tokens` are the ids of each batch of a shuffled pass."""
        counts = torch.zeros_like(self.ranks)
        for ids in islice(tokens, SURVEYED_BATCHES):
            counts += ids.bincount(minlength=len(counts))
        text = torch.tensor([id_ for id_ in range(len(counts)) if id_ not in self.control]).long()
        self.ranks[text[counts[text].argsort(descending=True, stable=True)]] = text + 1

    def draw(self, name: str, labels: Tensor, generator: torch.Generator) -> Batch:
        """A sample that holds all the labels, and their places in it."""
        chances = (self.common / self.ranks).clamp(max=1)
        chances[labels] = 1
        sample = (torch.rand(len(chances), generator=generator) < chances).nonzero().squeeze(1)
        return {
            f"{name}.sample": sample,
            f"{name}.log_chances": chances[sample].log(),
            f"{name}.labels": torch.searchsorted(sample, labels),
        }


def loss(name: str, head: nn.Module, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """`cross_entropy`, over the batch's sample if it has one."""
    if (sample := batch.get(f"{name}.sample")) is None:
        return cross_entropy(head(states), batch[f"{name}.labels"])
    logits = sampled_logits(head, states, sample, -batch[f"{name}.log_chances"])
    return cross_entropy(logits, batch[f"{name}.labels"])
