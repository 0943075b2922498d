"""Each smoothing against its formula, worked out with dictionaries."""

import math
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import PlaitError
from plait.interfaces import State, Vocabulary
from plait_ngram import Ngram
from plait_ngram.model import estimate
from plait_ngram.smoothing import join

PAD, BOS, EOS, UNK = range(4)
SMOOTHINGS = ["kneser_ney", "maximum_likelihood", "add_k"]


class Formulas:
    def __init__(self, lines, order, size):
        self.order, self.words = order, range(EOS, size)
        framed = [(BOS, *line, EOS) for line in lines]
        self.counts = Counter(
            line[start:end]
            for line in framed
            for end in range(2, len(line) + 1)
            for start in range(max(end - order, 0), end)
        )
        before = Counter(gram[1:] for gram in self.counts)
        self.adjusted = {
            gram: count if len(gram) == order or gram[0] == BOS else before[gram]
            for gram, count in self.counts.items()
        }
        self.discounts = {n: self.discounts_of(n) for n in range(1, order + 1)}

    def discounts_of(self, order):
        n = Counter(count for gram, count in self.adjusted.items() if len(gram) == order)
        if n[1] and n[2] and n[3] and n[4]:
            y = n[1] / (n[1] + 2 * n[2])
            found = [1 - 2 * y * n[2] / n[1], 2 - 3 * y * n[3] / n[2], 3 - 4 * y * n[4] / n[3]]
            if min(found) > 0:
                return [0, *found]
        return [0, 0.5, 1, 1.5]

    def maximum_likelihood(self, context, word):
        total = sum(self.counts[*context, each] for each in self.words)
        if not total:
            return self.maximum_likelihood(context[1:], word)
        return self.counts[*context, word] / total

    def add_k(self, context, word):
        total = sum(self.counts[*context, each] + 0.3 for each in self.words)
        return (self.counts[*context, word] + 0.3) / total

    def kneser_ney(self, context, word):
        lower = self.kneser_ney(context[1:], word) if context else 1 / len(self.words)
        counts = {each: self.adjusted.get((*context, each), 0) for each in self.words}
        if not (total := sum(counts.values())):
            return lower
        taken = {each: self.discounts[len(context) + 1][min(n, 3)] for each, n in counts.items()}
        return (counts[word] - taken[word] + sum(taken.values()) * lower) / total

    def line(self, smoothing, line):
        framed = (BOS, *line, EOS)
        return [
            getattr(self, smoothing)(framed[max(at - self.order + 1, 0) : at], framed[at])
            for at in range(1, len(framed))
        ]


def fitted(lines, order, smoothing="kneser_ney", vocabulary=None):
    smoothing = {"type": "add_k", "k": 0.3} if smoothing == "add_k" else smoothing
    model = Ngram(Ngram.Options(order=order, smoothing=smoothing), vocabulary or Vocabulary(9))
    return model, estimate(model, join(lines, model.table.start, model.vocabulary.eos))


def step(model, rows, state=None):
    tokens = torch.tensor(rows)
    return model.step(tokens, tokens != PAD, state or State())


texts = st.lists(st.lists(st.integers(UNK, 7), max_size=7), min_size=1, max_size=12)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
@settings(derandomize=True, deadline=None, max_examples=30)
@given(train=texts, test=texts, order=st.integers(1, 7))
def test_smoothing_follows_its_formula(smoothing, train, test, order):
    (model, loss), formulas = fitted(train, order, smoothing), Formulas(train, order, 9)
    assert loss == pytest.approx(-torch.cat(model.score(train)).mean().item(), abs=1e-6)
    lines = [train[0], *test[:3], [8, *train[0]]]
    for line, scores in zip(lines, model.score(lines), strict=True):
        expected = formulas.line(smoothing, line)
        assert scores.exp().tolist() == pytest.approx(expected, rel=1e-5)
        state = State()
        for last, word, probability in zip([BOS, *line], [*line, EOS], expected, strict=True):
            [found] = step(model, [[last]], state).exp().tolist()
            assert found[word] == pytest.approx(probability, rel=1e-5)
            assert sum(found) == pytest.approx(1, abs=1e-5)
            assert found[PAD] == found[BOS] == 0


def test_kneser_ney_discounts_follow_the_formula(four_gram, sentences):
    tokenizer = four_gram.tokenizers["target"]
    lines = tokenizer.encode(sentences)
    formulas = Formulas(lines[:600], 4, tokenizer.vocabulary.size)
    assert [0, 0.5, 1, 1.5] not in formulas.discounts.values()
    for line, scores in zip(lines[590:610], four_gram.scorer().score(lines[590:610]), strict=True):
        assert scores.exp().tolist() == pytest.approx(formulas.line("kneser_ney", line), rel=1e-5)


def test_padding_reordering_and_sentence_ends():
    model, _ = fitted([[4, 5, 6], [4, 5, 7], [5, 6, 4, 4]], 3)
    alone = torch.cat([step(model, [[BOS, 4, 5]]), step(model, [[BOS, 5]])])
    assert not alone[0].equal(alone[1])
    assert step(model, [[BOS, 4, 5, PAD], [PAD, BOS, PAD, 5]]).equal(alone)
    assert step(model, [[6, EOS, 4, 5], [BOS, 4, EOS, 5]]).equal(alone)
    state = State()
    step(model, [[BOS, PAD], [BOS, 4]], state)
    state.reorder(torch.tensor([1, 0, 1]))
    assert step(model, [[5]] * 3, state).equal(alone[[0, 1, 0]])
    assert model.score([]) == []


def test_a_prompt_with_no_start_token_does_not_open_a_sentence():
    model, _ = fitted([[4, 5], [4, 5], [6, 4, 7], [5, 4, 7], [7, 4, 7]], 3, "maximum_likelihood")
    assert step(model, [[BOS, 4], [4, PAD]]).exp()[:, 5].tolist() == pytest.approx([1, 2 / 5])


def test_special_tokens_may_share_one_id():
    """As in GPT-2's vocabulary."""
    lines = [[4, 5], [4, 6, 5], [3]]
    usual, _ = fitted(lines, 3)
    shifted = [[word - 2 for word in line] for line in lines]
    shared, _ = fitted(shifted, 3, vocabulary=Vocabulary(7, pad=0, bos=0, eos=0, unk=None))
    torch.testing.assert_close(shared.score(shifted), usual.score(lines))


@pytest.mark.parametrize("tokenizer", ["word", "char"])
def test_four_sentences_get_fallback_discounts(counted, caplog, tokenizer):
    lines = ["the cat sat", "the dog sat", "a cat ran", "the cat ran off"]
    run = counted(lines, {"tokenizer": tokenizer})
    assert "fallback discounts" in caplog.text
    for line in run.tokenizers["target"].encode([*lines, "off a cat ran dog"]):
        state = State()
        for word in [BOS, *line]:
            assert step(run.scorer(), [[word]], state).exp().sum().item() == pytest.approx(
                1, abs=1e-5
            )


def test_a_run_is_stored_and_continues_a_prompt(counted):
    lines = ["a b c d", "a b c d", "x b e"]
    run = counted(lines, {"model.predictor.smoothing": "maximum_likelihood"})
    assert run.scores["valid"]["perplexity"] == pytest.approx(math.pow(27 / 4, 1 / 14))
    loaded = plait.load(run.folder, {"search": "beam"})
    assert loaded.predict(["a", "x b"]) == ["a b c d", "x b e"]
    assert loaded.score(lines) == run.score(lines)


def test_invalid_ngram_recipes_are_refused():
    with pytest.raises(PlaitError, match="no counts yet"):
        Ngram(Ngram.Options(), Vocabulary(9)).score([[4]])
    network = {"model.predictor": None, "model.decoder": "gru"}
    with pytest.raises(PlaitError, match="counting fits only"):
        plait.build(plait.Recipe.load("lm/ngram").override(network))
