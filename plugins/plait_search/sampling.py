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
    BanOptions,
    RepetitionOptions,
    apply_bans,
    is_end,
    penalize_repetition,
    prompt_history,
    suppress_control_tokens,
    without_end,
)


class Stepwise(Search):
    """A search that commits to one token per step. The score is the model's log-probability."""

    class Options(BanOptions, RepetitionOptions, Search.Options):
        penalize: Literal["log_probs", "logits"] = option(
            "log_probs", "What `repetition_penalty` scales. transformers scales the logits."
        )

    options: Options
    num_samples = 1
    """The number of hypotheses for each prompt."""

    @abstractmethod
    def choose(self, log_probs: Tensor, past: Tensor, rng_keys: Tensor) -> Tensor:
        """Return the next token [N] of each row.

        rng_keys [N, 2] holds each row's sample index and the seed of its input.
        """

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        count = len(prompt) * self.num_samples
        totals = torch.zeros(count, device=prompt.device)
        step_rows, tokens = [], []
        for rows, chosen, log_probs in self._steps(scorer, state, prompt, mask, max_lengths):
            totals[rows] += log_probs
            step_rows.append(rows)
            tokens.append(chosen)
        sequences: list[list[int]] = [[] for _ in range(count)]
        for row, token in zip(
            torch.cat(step_rows).tolist(), torch.cat(tokens).tolist(), strict=True
        ):
            sequences[row].append(token)
        found = [
            Hypothesis(without_end(ids, scorer.vocabulary), total, total)
            for ids, total in zip(sequences, totals.tolist(), strict=True)
        ]
        by_prompt = (
            found[first : first + self.num_samples] for first in range(0, count, self.num_samples)
        )
        return [sorted(own, key=lambda each: -each.score) for own in by_prompt]

    def stream(self, scorer: Scorer, state: State, prompt: Tensor, limit: int) -> Iterator[int]:
        if self.num_samples > 1:
            yield from super().stream(scorer, state, prompt, limit)
            return
        mask, limits = torch.ones_like(prompt, dtype=torch.bool), prompt.new_tensor([limit])
        for _, chosen, _ in self._steps(scorer, state, prompt, mask, limits):
            if (token := int(chosen)) not in scorer.vocabulary.control:
                yield token

    def stream_batch(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> Iterator[list[tuple[int, int | None]]]:
        if self.num_samples > 1:
            yield from super().stream_batch(scorer, state, prompt, mask, max_lengths)
            return
        control, ends = scorer.vocabulary.control, scorer.vocabulary.ends
        for rows, chosen, _ in self._steps(scorer, state, prompt, mask, max_lengths):
            step = list(zip(rows.tolist(), chosen.tolist(), strict=True))
            written = [(row, token) for row, token in step if token not in control]
            ended = [(row, None) for row, token in step if token in control or token in ends]
            yield [*written, *ended]

    def _steps(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield, for each step, the unfinished rows, their new tokens and log-probabilities."""
        vocabulary, num_samples, options = scorer.vocabulary, self.num_samples, self.options
        on_logits = options.penalize == "logits" and options.repetition_penalty > 1
        advance = scorer.logits if on_logits else scorer.step
        rows = torch.arange(len(prompt) * num_samples, device=prompt.device)
        seeds = state.per_source.get("seeds", torch.zeros_like(max_lengths))
        scores = advance(prompt, mask, state)
        past = prompt_history(prompt, mask, vocabulary)[rows // num_samples]
        if num_samples > 1:
            state.reorder(rows // num_samples)
            scores = scores[rows // num_samples]
        ended = torch.zeros_like(rows, dtype=torch.bool)
        for step in range(int(max_lengths.max()) + 1):
            at_limit = max_lengths[rows // num_samples] <= step
            normalizer = scores.logsumexp(1) if on_logits else 0
            scores = suppress_control_tokens(scores, vocabulary, at_limit)
            adjusted = penalize_repetition(scores, past, vocabulary, options)
            adjusted = apply_bans(adjusted, past, step, at_limit, vocabulary, options)
            rng_keys = torch.stack([rows % num_samples, seeds[rows // num_samples]], dim=1)
            chosen = self.choose(adjusted, past, rng_keys)
            chosen_log_probs = scores.gather(1, chosen.unsqueeze(1)).squeeze(1) - normalizer
            yield rows[~ended], chosen[~ended], chosen_log_probs[~ended]

            # A prompt's hypotheses share its source, so they leave the batch together.
            ended |= is_end(chosen, vocabulary) | at_limit
            sources = (~ended).view(-1, num_samples).any(1)
            active = sources.repeat_interleave(num_samples).nonzero().squeeze(1)
            if len(active) == 0:
                return
            if len(active) < len(rows):
                state.reorder(active, sources.nonzero().squeeze(1))
            rows, ended, tokens = rows[active], ended[active], chosen[active].unsqueeze(1)
            past = torch.cat([past[active], tokens], dim=1)
            scores = advance(tokens, torch.ones_like(tokens, dtype=torch.bool), state)


class Greedy(Stepwise, name="greedy"):
    """Takes the likeliest token at each step. The score is the log-probability."""

    def choose(self, log_probs: Tensor, past: Tensor, rng_keys: Tensor) -> Tensor:
        return log_probs.argmax(1)


MIN_TEMPERATURE = 1e-30
"""A temperature much below this is 0 in float32."""


class Sample(Stepwise, name="sample"):
    """Samples each token, with a temperature, top-k, top-p or min-p (Holtzman et al. 2020).

    p(token) ∝ exp(log p / temperature). The candidates are the `top_k` likeliest tokens, cut to the
    fewest whose total probability reaches `top_p`, without any whose probability is under `min_p`
    times the highest.

    A draw is a function of the seed, the input and the text so far. So different inputs get
    independent samples, and no sample depends on the batch.
    """

    class Options(Stepwise.Options):
        temperature: float = option(
            1.0, "Softmax temperature. Higher is more varied.", ge=0, le=1e6
        )
        top_k: int | None = option(None, "Sample from this many of the likeliest tokens.", ge=1)
        top_p: float = option(1.0, "Nucleus sampling: the probability mass to keep.", gt=0, le=1)
        min_p: float = option(
            0.0, "Skip tokens less likely than this fraction of the likeliest.", ge=0, le=1
        )
        seed: int = option(0, "The random seed for sampling.")
        n_best: int = option(1, "Number of samples for each input.", ge=1)

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.temperature < MIN_TEMPERATURE:
            raise options.refuse(
                "temperature", "must be above 0. For the likeliest token, use `search: greedy`."
            )
        self.num_samples = options.n_best

    def choose(self, log_probs: Tensor, past: Tensor, rng_keys: Tensor) -> Tensor:
        options, size = self.options, log_probs.size(1)
        scaled = (log_probs - log_probs.amax(1, keepdim=True)) / options.temperature
        tokens = torch.arange(size, device=scaled.device).expand_as(scaled)
        if options.top_k or options.top_p < 1:
            scaled, tokens = scaled.topk(min(options.top_k or size, size))
        probs = scaled.softmax(1)
        if options.top_p < 1:
            probs = probs * (probs.cumsum(1) - probs < options.top_p)
        if options.min_p:
            probs = probs * (probs >= options.min_p * probs.amax(1, keepdim=True))
        cumulative = probs.cumsum(1)
        draws = [self._uniform(row) for row in torch.cat([rng_keys, past], dim=1).tolist()]
        indices = torch.searchsorted(
            cumulative, cumulative.new_tensor(draws).unsqueeze(1) * cumulative[:, -1:]
        )
        return tokens.gather(1, indices).squeeze(1)

    def _uniform(self, row: list[int]) -> float:
        """Return a number in (0, 1], so that a token with probability 0 is never drawn."""
        key = repr([self.options.seed, *(each for each in row if each != NO_TOKEN)])
        return (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=3).digest()) + 1) / 2**24
