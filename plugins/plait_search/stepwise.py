"""Searches that settle on one token at each step."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State, option
from plait_search.repetition import RepetitionOptions, discourage, history
from plait_search.rules import RuleOptions, allowed, is_end, restrict, without_end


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
