"""Beam search."""

import math
from typing import Literal

import torch
from torch import Tensor

from plait.interfaces import Hypothesis, Scorer, Search, State, option
from plait_search.constraints import (
    RepetitionOptions,
    RuleOptions,
    allowed,
    discourage,
    history,
    is_end,
    restrict,
    without_end,
)


class Beam(Search, name="beam"):
    """Keeps the `size` likeliest continuations at each step.

    score = log p(y | x) / |y|^length_penalty, where |y| counts the end token, and log p bears any
    repetition penalty.

    A continuation that ends leaves the beam. A sentence is done when nothing in its beam could
    still outscore the `n_best` that have ended. It is also done once `patience` · `size` have
    ended and the best of them scores above all that go on, as they stand: by the mean, a long
    enough loop of likely words would beat any sentence. The best does not depend on `n_best`.

    With `early_stopping`, the rules are those of transformers. A continuation that ends is replaced
    at once, and one that reaches the length cap is scored without an end token. Once `size` have
    ended, a sentence is done: at once (true), when none that goes on outscores the worst of them
    as it stands (false), or when none could by the cap (never).
    """

    class Options(RuleOptions, RepetitionOptions, Search.Options):
        size: int = option(5, "Hypotheses kept at each step.", ge=1)
        length_penalty: float = option(
            1.0,
            "0 ranks by log-probability, 1 by its mean. More favours longer output.",
            ge=0,
            le=10,
        )
        n_best: int = option(1, "Hypotheses returned.", ge=1)
        patience: float = option(
            2.0, "May stop once this many times `size` have ended. Less is faster.", ge=1
        )
        early_stopping: bool | Literal["never"] | None = option(
            None, "Stop as transformers does with this setting, and not by `patience`."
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
                "n_best", f"a beam of {options.size} cannot give {options.n_best}. Raise `size`."
            )
        self._like_transformers = options.early_stopping is not None
        self._kept = options.size if self._like_transformers else options.n_best

    def search(
        self, scorer: Scorer, state: State, prompt: Tensor, mask: Tensor, max_lengths: Tensor
    ) -> list[list[Hypothesis]]:
        vocabulary, device = scorer.vocabulary, prompt.device
        size, penalty = self.options.size, self.options.length_penalty
        considered = size * (1 + len(vocabulary.ends)) if self._like_transformers else size
        ended: list[list[Hypothesis]] = [[] for _ in prompt]
        limits = max_lengths.tolist()
        # For the B sentences still open, each with K hypotheses (at first one):
        sentences = torch.arange(len(prompt), device=device)  # [B]
        totals = torch.zeros(len(prompt), 1, device=device)  # [B, K], -inf in an empty place
        written = prompt.new_zeros(len(prompt), 1, 0)  # [B, K, step]
        plain = totals.clone()  # [B, K], with no repetition penalty
        endings = torch.zeros_like(sentences)  # [B]
        tokens, given = prompt, history(prompt, mask, vocabulary)
        while True:
            count, width, step = written.shape
            caps = max_lengths[sentences]
            at_cap = (caps <= step).repeat_interleave(width)
            log_probs = allowed(scorer.step(tokens, mask, state), vocabulary, at_cap)
            past = torch.cat(
                [given[sentences].repeat_interleave(width, 0), written.flatten(0, 1)], 1
            )
            scores = discourage(log_probs, past, self.options)
            scores = restrict(scores, past, step, at_cap, vocabulary, self.options)
            if self.options.renormalize:
                scores = scores.log_softmax(1)
            gains, nexts = best_of_rows(scores, considered)
            if self._like_transformers:
                gains[:, 0].masked_fill_(at_cap, 0)
            candidates = (gains + totals.view(-1, 1)).view(count, -1)
            totals, picks = candidates.topk(min(considered, candidates.size(1)))
            first = torch.arange(count, device=device).unsqueeze(1) * width
            parents, chosen = first + picks // nexts.size(1), nexts.view(count, -1).gather(1, picks)
            written = torch.cat([written.flatten(0, 1)[parents], chosen.unsqueeze(2)], dim=2)
            plain = plain.flatten()[parents] + log_probs[parents, chosen]

            ending = (is_end(chosen, vocabulary) | at_cap[parents]) & totals.isfinite()
            scored = ending & (torch.arange(ending.size(1), device=device) < size)
            owners = sentences.unsqueeze(1).expand_as(ending)
            for sentence, ids, own, total in zip(
                *(each[scored].tolist() for each in (owners, written, plain, totals)), strict=True
            ):
                length = len(ids)
                if self._like_transformers:
                    length = max(min(length, limits[sentence]), 1)
                found = Hypothesis(without_end(ids, vocabulary), own, total / length**penalty)
                self._keep(ended[sentence], found)
            totals = totals.masked_fill(ending, -torch.inf)
            if totals.size(1) > size:
                totals, picks = totals.topk(size)
                parents, chosen, plain = (x.gather(1, picks) for x in (parents, chosen, plain))
                written = written.take_along_dim(picks.unsqueeze(2), 1)

            endings = endings + scored.sum(1)
            bars = totals.new_tensor([self._bars(ended[n]) for n in sentences.tolist()]).T
            going = self._unfinished(totals.amax(1), bars, endings, step + 1, caps)
            going = going.nonzero().squeeze(1)
            if len(going) == 0:
                return [each[: self.options.n_best] for each in ended]
            state.reorder(parents[going].flatten(), going if len(going) < count else None)
            sentences, totals, written = sentences[going], totals[going], written[going]
            tokens, plain, endings = chosen[going].view(-1, 1), plain[going], endings[going]
            mask = torch.ones_like(tokens, dtype=torch.bool)

    def _unfinished(
        self, leading: Tensor, bars: Tensor, endings: Tensor, length: int, caps: Tensor
    ) -> Tensor:
        """Which sentences [B] go on, given the highest total of each beam at this `length`."""
        options, (best, worst) = self.options, bars
        as_it_stands = leading / length**options.length_penalty
        if options.early_stopping is None:
            # Log-probabilities only fall, so a hypothesis can at best keep its total to the cap.
            hopeful: Tensor = leading / (caps + 1) ** options.length_penalty > worst
            outdone: Tensor = (endings >= options.patience * options.size) & (as_it_stands <= best)
            return hopeful & ~outdone
        if options.early_stopping == "never":
            return torch.gt(leading / caps**options.length_penalty, worst)
        hopeful: Tensor = as_it_stands > worst
        if options.early_stopping:  # those that have just reached the cap still have to be scored
            hopeful &= (endings < options.size) | (caps == length)
        return hopeful

    def _keep(self, best: list[Hypothesis], new: Hypothesis) -> None:
        best.append(new)
        best.sort(key=lambda hypothesis: -hypothesis.score)
        del best[self._kept :]

    def _bars(self, best: list[Hypothesis]) -> tuple[float, float]:
        """The scores that a new hypothesis must pass to come first, and to be kept at all."""
        scores = [each.score for each in best] + [-math.inf] * (self._kept - len(best))
        return scores[0], scores[-1]


_BLOCK = 128


def best_of_rows(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` for scores [N, V], or all of them if there are fewer.

    On a CPU, `topk` is many times slower than a maximum. The best lie in the `count` blocks with
    the highest maxima, so only those, and what is left after the last block, are searched.
    """
    size = scores.size(1)
    blocks = size // _BLOCK
    if not scores.is_cpu or blocks < 2 * count:
        return scores.topk(min(count, size))
    whole = blocks * _BLOCK
    chosen = scores[:, :whole].unflatten(1, (blocks, _BLOCK)).amax(2).topk(count).indices
    places = (chosen.unsqueeze(2) * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    places = torch.cat([places, torch.arange(whole, size).expand(len(scores), -1)], dim=1)
    values, picks = scores.gather(1, places).topk(count)
    return values, places.gather(1, picks)
