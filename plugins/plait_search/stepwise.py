"""Searches that settle on one token at each step."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State
from plait_search.repetition import NO_TOKEN, RepetitionOptions, discourage, history
from plait_search.rules import allowed


class Stepwise(Search):
    """A hypothesis's score is its log-probability under the model."""

    class Options(RepetitionOptions, Search.Options):
        pass

    options: Options
    width = 1
    """Hypotheses for each prompt."""

    @abstractmethod
    def choose(self, log_probs: Tensor, past: Tensor, marks: Tensor) -> Tensor:
        """A token [N] for each row. marks [N, 2] tell apart rows whose past [N, L] is the same."""

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        eos, count = scorer.vocabulary.eos, len(prompt) * self.width
        totals = torch.zeros(count, device=prompt.device)
        written = prompt.new_full((count, int(max_lengths.max()) + 1), eos)
        steps = self._steps(scorer, state, prompt, mask, max_lengths)
        for step, (rows, chosen, log_probs) in enumerate(steps):
            totals[rows] += log_probs
            written[rows, step] = chosen
        found = [
            Hypothesis(row[: row.index(eos)], total, total)
            for row, total in zip(written.tolist(), totals.tolist(), strict=True)
        ]
        by_prompt = (found[first : first + self.width] for first in range(0, count, self.width))
        return [sorted(own, key=lambda each: -each.score) for own in by_prompt]

    def stream(self, scorer: Scorer, state: State, prompt: Tensor, limit: int) -> Iterator[int]:
        if self.width > 1:
            yield from super().stream(scorer, state, prompt, limit)
            return
        mask, caps = torch.ones_like(prompt, dtype=torch.bool), prompt.new_tensor([limit])
        for _, chosen, _ in self._steps(scorer, state, prompt, mask, caps):
            if (token := int(chosen)) != scorer.vocabulary.eos:
                yield token

    def _steps(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """At each step: the hypotheses still open, their new tokens and the log-probabilities."""
        vocabulary, width = scorer.vocabulary, self.width
        rows = torch.arange(len(prompt) * width, device=prompt.device)
        log_probs = scorer.step(prompt, mask, state)
        past = history(prompt, mask, vocabulary)[rows // width]
        # Rows with no text, as a translator's are, differ only in their caps. A prompt's own text
        # must not depend on its cap, so that a higher one only adds to it.
        stamps = max_lengths.repeat_interleave(width) * (past == NO_TOKEN).all(1)
        if width > 1:
            state.reorder(rows // width)
            log_probs = log_probs[rows // width]
        ended = torch.zeros_like(rows, dtype=torch.bool)
        for step in range(int(max_lengths.max()) + 1):
            caps = max_lengths[rows // width]
            log_probs = allowed(log_probs, vocabulary, caps <= step)
            marks = torch.stack([rows % width, stamps[rows]], dim=1)
            chosen = self.choose(discourage(log_probs, past, self.options), past, marks)
            own = log_probs.gather(1, chosen.unsqueeze(1)).squeeze(1)
            yield rows[~ended], chosen[~ended], own[~ended]

            # A prompt's hypotheses share its source, so they leave the batch together.
            ended |= chosen == vocabulary.eos
            sources = (~ended).view(-1, width).any(1)
            going = sources.repeat_interleave(width).nonzero().squeeze(1)
            if len(going) == 0:
                return
            if len(going) < len(rows):
                state.reorder(going, sources.nonzero().squeeze(1))
            rows, ended, tokens = rows[going], ended[going], chosen[going].unsqueeze(1)
            past = torch.cat([past[going], tokens], dim=1)
            log_probs = scorer.step(tokens, torch.ones_like(tokens, dtype=torch.bool), state)
