"""The n-gram language model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from plait import PlaitError
from plait.interfaces import Predictor, State, Vocabulary, option
from plait_ngram.counting import join
from plait_ngram.smoothing import Smoothing
from plait_ngram.table import MISSING, ROOT, Table


class Ngram(Predictor, name="ngram"):
    """Predicts a word from the n - 1 before it in its sentence, by smoothed counts.

    Whatever the smoothing, the model is stored in the backoff form of Katz (1987): p(w | h) is
    listed if `h w` was seen, and is otherwise backoff(h) · p(w | h less its first word).
    """

    class Options(Predictor.Options):
        order: int = option(5, "The n: the predicted word and the words before it.", ge=1)
        smoothing: Smoothing.Options = option("kneser_ney", "How counts become probabilities.")

    options: Options

    def __init__(self, options: Options, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        self.smoothing = Smoothing.build(options.smoothing)
        self.table = Table(vocabulary)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        table = self.fitted()
        # Column k holds the row of the last k words.
        blank = tokens.new_full((len(tokens), self.options.order), MISSING)
        blank[:, 0] = ROOT
        opening = self._advance(blank, tokens.new_full((len(tokens),), table.start))
        contexts = state.per_hypothesis.get("contexts", blank)
        for words, real in zip(tokens.T, mask.T, strict=True):
            opens = (words == self.vocabulary.bos) | (words == self.vocabulary.eos)
            advanced = opening.where(opens[:, None], self._advance(contexts, words))
            contexts = advanced.where(real[:, None], contexts)
        state.per_hypothesis["contexts"] = contexts

        unigrams = table.log_probabilities[ROOT + 1 :][: self.vocabulary.size]
        result = unigrams.repeat(len(tokens), 1)
        for context in contexts.T[1:]:
            result += table.log_backoffs[context, None]
            rows, owners = table.following(context)
            result[owners, table.words(rows, 1)[:, 0]] = table.log_probabilities[rows]
        return result

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        table = self.fitted()
        words = torch.from_numpy(join(lines, table.start, self.vocabulary.eos)).to(table.keys)
        contexts = torch.full_like(words, ROOT)
        result = torch.zeros(len(words), dtype=torch.float64)
        for _ in range(self.options.order):
            rows = table.find(contexts, words)
            backed_off = result + table.log_backoffs[contexts].cpu()
            result = backed_off.where(rows.cpu() == MISSING, table.log_probabilities[rows].cpu())
            contexts = rows.roll(1)  # no n-gram has `start` but first, so none spans two lines
        return [scores[1:] for scores in result.split([len(line) + 2 for line in lines])]

    def fitted(self) -> Table:
        if not len(self.table):
            raise PlaitError("this n-gram model has counted nothing yet. Train it first.")
        return self.table

    def _advance(self, contexts: Tensor, words: Tensor) -> Tensor:
        longer = self.table.find(contexts[:, :-1], words[:, None])
        return torch.nn.functional.pad(longer, (1, 0), value=ROOT)
