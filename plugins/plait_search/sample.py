"""Sampling."""

import hashlib

import torch
from torch import Tensor

from plait.interfaces import option
from plait_search.repetition import NO_TOKEN
from plait_search.stepwise import Stepwise

COLDEST = 1e-30
"""A temperature much below this is 0 in float32."""


class Sample(Stepwise, name="sample"):
    """Draws each token at random, with a temperature, top-k or top-p (Holtzman et al. 2020).

    p(token) ∝ exp(log p / temperature), among the `top_k` likeliest, and of those among the fewest
    whose share reaches `top_p`, less any whose probability is under `min_p` times the highest.

    A draw is a function of the seed, the input and the text so far. So different inputs get
    independent draws, and none depends on the batch.
    """

    class Options(Stepwise.Options):
        temperature: float = option(1.0, "Below 1 is safer, and above 1 more varied.", ge=0, le=1e6)
        top_k: int | None = option(None, "Draw among this many of the likeliest tokens.", ge=1)
        top_p: float = option(1.0, "Draw among the likeliest that hold this share.", gt=0, le=1)
        min_p: float = option(
            0.0, "Skip tokens less likely than this share of the likeliest.", ge=0, le=1
        )
        seed: int = option(0, "Another seed gives other texts.")
        n_best: int = option(1, "Texts drawn for each input.", ge=1)

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.temperature < COLDEST:
            raise options.refuse("temperature", "leaves nothing to chance. Use `search: greedy`.")
        self.width = options.n_best

    def choose(self, log_probs: Tensor, past: Tensor, marks: Tensor) -> Tensor:
        options, size = self.options, log_probs.size(1)
        scaled = (log_probs - log_probs.amax(1, keepdim=True)) / options.temperature
        tokens = torch.arange(size, device=scaled.device).expand_as(scaled)
        if options.top_k or options.top_p < 1:
            scaled, tokens = scaled.topk(min(options.top_k or size, size))
        chances = scaled.softmax(1)
        if options.top_p < 1:
            chances = chances * (chances.cumsum(1) - chances < options.top_p)
        if options.min_p:
            chances = chances * (chances >= options.min_p * chances.amax(1, keepdim=True))
        bounds = chances.cumsum(1)
        draws = [self._uniform(row) for row in torch.cat([marks, past], dim=1).tolist()]
        places = torch.searchsorted(bounds, bounds.new_tensor(draws).unsqueeze(1) * bounds[:, -1:])
        return tokens.gather(1, places).squeeze(1)

    def _uniform(self, row: list[int]) -> float:
        """In (0, 1], so that a token with no chance is never drawn."""
        key = repr([self.options.seed, *(each for each in row if each != NO_TOKEN)])
        return (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=3).digest()) + 1) / 2**24
