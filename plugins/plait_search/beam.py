"""Beam search."""

import math
from typing import Literal

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State, option
from plait_search.constraints import (
    BanOptions,
    RepetitionOptions,
    apply_bans,
    is_end,
    penalize_repetition,
    prompt_history,
    suppress_control_tokens,
    without_end,
)


class Beam(Search, name="beam"):
    """Beam search, which keeps the `size` likeliest continuations at each step.

    score = log p(y | x) / |y|^length_penalty, where |y| counts the end token, and log p includes
    any repetition penalty.

    A finished hypothesis leaves the beam. A sentence is done when no hypothesis in its beam could
    still outscore the `n_best` finished ones. It is also done once `patience` · `size` have
    finished and the best of them beats the current score of every unfinished one. Without this
    rule, a long loop of likely words would win on mean log-probability. The best result does not
    depend on `n_best`.

    With `early_stopping`, the rules are those of transformers. A finished hypothesis is replaced at
    once, and one that reaches the length limit is scored without an end token. Once `size` have
    finished, a sentence is done immediately (true), when no unfinished hypothesis currently beats
    the worst of them (false), or when none could by the length limit (never).
    """

    class Options(BanOptions, RepetitionOptions, Search.Options):
        size: int = option(5, "The beam size.", ge=1)
        length_penalty: float = option(
            1.0,
            "0 ranks by log-probability, 1 by its mean. More favours longer output.",
            ge=0,
            le=10,
        )
        n_best: int = option(1, "Number of hypotheses to return.", ge=1)
        patience: float = option(
            2.0,
            "May stop once this many times `size` hypotheses have finished. Lower is faster.",
            ge=1,
        )
        early_stopping: bool | Literal["never"] | None = option(
            None, "Use transformers' stopping rule with this setting, instead of `patience`."
        )
        renormalize: bool = option(
            False, "Make each step's probabilities sum to 1 again after penalties and bans."
        )
        alternatives = ("patience", "early_stopping")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.n_best > options.size:
            raise options.refuse(
                "n_best",
                f"a beam of size {options.size} cannot return {options.n_best} hypotheses. "
                "Raise `size`.",
            )
        self._like_transformers = options.early_stopping is not None
        self._capacity = options.size if self._like_transformers else options.n_best

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        vocabulary, device = scorer.vocabulary, prompt.device
        size, penalty = self.options.size, self.options.length_penalty
        num_candidates = size * (1 + len(vocabulary.ends)) if self._like_transformers else size
        finished: list[list[Hypothesis]] = [[] for _ in prompt]
        row_limits = max_lengths.tolist()
        # For the B unfinished sentences, each with K hypotheses (one at first):
        sentences = torch.arange(len(prompt), device=device)  # [B]
        totals = torch.zeros(len(prompt), 1, device=device)  # [B, K], -inf in an empty slot
        sequences = prompt.new_zeros(len(prompt), 1, 0)  # [B, K, step]
        raw_totals = totals.clone()  # [B, K], with no repetition penalty
        num_finished = torch.zeros_like(sentences)  # [B]
        tokens, prompt_tokens = prompt, prompt_history(prompt, mask, vocabulary)
        while True:
            count, width, step = sequences.shape
            limits = max_lengths[sentences]
            at_limit = (limits <= step).repeat_interleave(width)
            log_probs = scorer.step(tokens, mask, state)
            log_probs = suppress_control_tokens(log_probs, vocabulary, at_limit)
            past = torch.cat(
                [prompt_tokens[sentences].repeat_interleave(width, 0), sequences.flatten(0, 1)], 1
            )
            scores = penalize_repetition(log_probs, past, vocabulary, self.options)
            scores = apply_bans(scores, past, step, at_limit, vocabulary, self.options)
            if self.options.renormalize:
                scores = scores.log_softmax(1)
            top_scores, top_tokens = fast_topk(scores, num_candidates)
            if self._like_transformers:
                top_scores[:, 0].masked_fill_(at_limit, 0)
            candidates = (top_scores + totals.view(-1, 1)).view(count, -1)
            totals, selected = candidates.topk(min(num_candidates, candidates.size(1)))
            offsets = torch.arange(count, device=device).unsqueeze(1) * width
            parents = offsets + selected // top_tokens.size(1)
            chosen = top_tokens.view(count, -1).gather(1, selected)
            sequences = torch.cat([sequences.flatten(0, 1)[parents], chosen.unsqueeze(2)], dim=2)
            raw_totals = raw_totals.flatten()[parents] + log_probs[parents, chosen]

            ending = (is_end(chosen, vocabulary) | at_limit[parents]) & totals.isfinite()
            scored = ending & (torch.arange(ending.size(1), device=device) < size)
            rows = sentences.unsqueeze(1).expand_as(ending)
            for sentence, ids, log_prob, total in zip(
                *(each[scored].tolist() for each in (rows, sequences, raw_totals, totals)),
                strict=True,
            ):
                length = len(ids)
                if self._like_transformers:
                    length = max(min(length, row_limits[sentence]), 1)
                found = Hypothesis(without_end(ids, vocabulary), log_prob, total / length**penalty)
                self._add_finished(finished[sentence], found)
            totals = totals.masked_fill(ending, -torch.inf)
            if totals.size(1) > size:
                totals, selected = totals.topk(size)
                parents, chosen, raw_totals = (
                    x.gather(1, selected) for x in (parents, chosen, raw_totals)
                )
                sequences = sequences.take_along_dim(selected.unsqueeze(2), 1)

            num_finished = num_finished + scored.sum(1)
            score_pairs = [self._thresholds(finished[n]) for n in sentences.tolist()]
            thresholds = totals.new_tensor(score_pairs).T
            active = self._unfinished(totals.amax(1), thresholds, num_finished, step + 1, limits)
            active = active.nonzero().squeeze(1)
            if len(active) == 0:
                return [each[: self.options.n_best] for each in finished]
            state.reorder(parents[active].flatten(), active if len(active) < count else None)
            sentences, totals, sequences = sentences[active], totals[active], sequences[active]
            raw_totals, num_finished = raw_totals[active], num_finished[active]
            tokens = chosen[active].view(-1, 1)
            mask = torch.ones_like(tokens, dtype=torch.bool)

    def _unfinished(
        self,
        top_total: Tensor,
        thresholds: Tensor,
        num_finished: Tensor,
        length: int,
        limits: Tensor,
    ) -> Tensor:
        """Return which sentences [B] continue, given each beam's top total at this `length`."""
        options, (best, worst) = self.options, thresholds
        current_score = top_total / length**options.length_penalty
        if options.early_stopping is None:
            # Log-probabilities only fall, so at best a hypothesis keeps its total to the limit.
            can_improve: Tensor = top_total / (limits + 1) ** options.length_penalty > worst
            enough_finished = num_finished >= options.patience * options.size
            out_of_patience: Tensor = enough_finished & (current_score <= best)
            return can_improve & ~out_of_patience
        if options.early_stopping == "never":
            return torch.gt(top_total / limits**options.length_penalty, worst)
        can_improve = torch.gt(current_score, worst)
        if options.early_stopping:  # hypotheses at the length limit must still be scored
            can_improve &= (num_finished < options.size) | (limits == length)
        return can_improve

    def _add_finished(self, best: list[Hypothesis], new: Hypothesis) -> None:
        best.append(new)
        best.sort(key=lambda hypothesis: -hypothesis.score)
        del best[self._capacity :]

    def _thresholds(self, best: list[Hypothesis]) -> tuple[float, float]:
        """Return the scores that a new hypothesis must beat to rank first, and to be kept."""
        scores = [each.score for each in best] + [-math.inf] * (self._capacity - len(best))
        return scores[0], scores[-1]


_BLOCK = 128


def fast_topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(count)` for scores [N, V], or all scores if there are fewer.

    On a CPU, `topk` is many times slower than `amax`. The top scores lie in the `count` blocks with
    the highest maxima, so only those blocks and the remainder after the last block are searched.
    """
    size = scores.size(1)
    blocks = size // _BLOCK
    if not scores.is_cpu or blocks < 2 * count:
        return scores.topk(min(count, size))
    whole = blocks * _BLOCK
    chosen = scores[:, :whole].unflatten(1, (blocks, _BLOCK)).amax(2).topk(count).indices
    indices = (chosen.unsqueeze(2) * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    indices = torch.cat([indices, torch.arange(whole, size).expand(len(scores), -1)], dim=1)
    values, selected = scores.gather(1, indices).topk(count)
    return values, indices.gather(1, selected)
