"""Greedy decoding and sampling, which commit to one token at each step."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State, option
from plait_search.constraints import (
    NO_TOKEN,
    RepetitionOptions,
    RuleOptions,
    allowed,
    discourage,
    history,
    is_end,
    restrict,
    without_end,
)


class Stepwise(Search):
    """A hypothesis's score is its log-probability under the model."""

    class Options(RuleOptions, RepetitionOptions, Search.Options):
        penalize: Literal["log_probs", "logits"] = option(
            "log_probs", "What `repetition_penalty` scales. transformers scales the logits."
        )

    options: Options
    width = 1
    """Hypotheses for each prompt."""

    @abstractmethod
    def choose(self, log_probs: Tensor, past: Tensor, marks: Tensor) -> Tensor:
        """A token [N] for each row. marks [N, 2] are its number among its input's, and its seed."""

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        count = len(prompt) * self.width
        totals = torch.zeros(count, device=prompt.device)
        owners, tokens = [], []
        for rows, chosen, log_probs in self._steps(scorer, state, prompt, mask, max_lengths):
            totals[rows] += log_probs
            owners.append(rows)
            tokens.append(chosen)
        written: list[list[int]] = [[] for _ in range(count)]
        for row, token in zip(torch.cat(owners).tolist(), torch.cat(tokens).tolist(), strict=True):
            written[row].append(token)
        found = [
            Hypothesis(without_end(ids, scorer.vocabulary), total, total)
            for ids, total in zip(written, totals.tolist(), strict=True)
        ]
        by_prompt = (found[first : first + self.width] for first in range(0, count, self.width))
        return [sorted(own, key=lambda each: -each.score) for own in by_prompt]

    def stream(self, scorer: Scorer, state: State, prompt: Tensor, limit: int) -> Iterator[int]:
        if self.width > 1:
            yield from super().stream(scorer, state, prompt, limit)
            return
        mask, caps = torch.ones_like(prompt, dtype=torch.bool), prompt.new_tensor([limit])
        for _, chosen, _ in self._steps(scorer, state, prompt, mask, caps):
            if (token := int(chosen)) not in scorer.vocabulary.control:
                yield token

    def _steps(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """At each step: the hypotheses still open, their new tokens and the log-probabilities."""
        vocabulary, width, options = scorer.vocabulary, self.width, self.options
        on_logits = options.penalize == "logits" and options.repetition_penalty > 1
        advance = scorer.logits if on_logits else scorer.step
        rows = torch.arange(len(prompt) * width, device=prompt.device)
        seeds = state.per_source.get("seeds", torch.zeros_like(max_lengths))
        scores = advance(prompt, mask, state)
        past = history(prompt, mask, vocabulary)[rows // width]
        if width > 1:
            state.reorder(rows // width)
            scores = scores[rows // width]
        ended = torch.zeros_like(rows, dtype=torch.bool)
        for step in range(int(max_lengths.max()) + 1):
            at_cap = max_lengths[rows // width] <= step
            normalizer = scores.logsumexp(1) if on_logits else 0
            scores = allowed(scores, vocabulary, at_cap)
            adjusted = discourage(scores, past, options)
            adjusted = restrict(adjusted, past, step, at_cap, vocabulary, options)
            marks = torch.stack([rows % width, seeds[rows // width]], dim=1)
            chosen = self.choose(adjusted, past, marks)
            own = scores.gather(1, chosen.unsqueeze(1)).squeeze(1) - normalizer
            yield rows[~ended], chosen[~ended], own[~ended]

            # A prompt's hypotheses share its source, so they leave the batch together.
            ended |= is_end(chosen, vocabulary) | at_cap
            sources = (~ended).view(-1, width).any(1)
            going = sources.repeat_interleave(width).nonzero().squeeze(1)
            if len(going) == 0:
                return
            if len(going) < len(rows):
                state.reorder(going, sources.nonzero().squeeze(1))
            rows, ended, tokens = rows[going], ended[going], chosen[going].unsqueeze(1)
            past = torch.cat([past[going], tokens], dim=1)
            scores = advance(tokens, torch.ones_like(tokens, dtype=torch.bool), state)


class Greedy(Stepwise, name="greedy"):
    """Takes the likeliest token at each step. The score is the log-probability."""

    def choose(self, log_probs: Tensor, past: Tensor, marks: Tensor) -> Tensor:
        return log_probs.argmax(1)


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
