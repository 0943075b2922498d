"""Greedy search."""

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State
from plait_search.rules import allowed


class Greedy(Search, name="greedy"):
    """Takes the likeliest token at each step. The score is the log-probability."""

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        rows = torch.arange(len(prompt), device=prompt.device)  # those still being written
        totals = torch.zeros(len(prompt), device=prompt.device)
        written = prompt.new_full((len(prompt), int(max_lengths.max()) + 1), scorer.vocabulary.eos)
        tokens = prompt
        for step in range(written.size(1)):
            log_probs = scorer.step(tokens, mask, state)
            best, chosen = allowed(log_probs, scorer.vocabulary, max_lengths[rows] <= step).max(1)
            totals[rows] += best
            written[rows, step] = chosen
            going = (chosen != scorer.vocabulary.eos).nonzero().squeeze(1)
            if len(going) == 0:
                break
            if len(going) < len(rows):
                state.reorder(going, going)
            rows, tokens = rows[going], chosen[going].unsqueeze(1)
            mask = torch.ones_like(tokens, dtype=torch.bool)
        return [
            [Hypothesis(row[: row.index(scorer.vocabulary.eos)], total, total)]
            for row, total in zip(written.tolist(), totals.tolist(), strict=True)
        ]
