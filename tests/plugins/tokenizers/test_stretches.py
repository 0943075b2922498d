from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_tokenizers import Bpe, WordPiece, subwords
from plait_tokenizers.base import Engine, pattern

texts = st.lists(st.text("ab1,猫    \t\n\x1c\x85\xa0\u180e\u3000", max_size=12), max_size=5)

PIECE_WORD = subwords._word(subwords.MARK + subwords.SOUTHEAST_ASIAN).pattern


@pytest.mark.parametrize(("kind", "word"), [(Bpe, subwords.WORD), (WordPiece, PIECE_WORD)])
def test_cutting_at_spaces_changes_no_count_and_no_id(kind, word, monkeypatch):
    monkeypatch.setattr(subwords, "REMEMBERED", 20)
    tokenizer = kind(kind.Options())
    tokenizer.fit(["ab  ba,\t \t 11\xa0 \xa0 猫猫 \x1c\x1c   \u180e a \n "] * 2)
    engine, words_in = Engine(tokenizer._splitting()), pattern(word).findall
    remembering = subwords.Remembering(engine.encode)

    @settings(derandomize=True, deadline=None, max_examples=100)
    @given(texts)
    def check(given):
        assert remembering(given) == engine.encode(given)
        whole = Counter(each for text in given for each in words_in(text))
        assert subwords.count_words(given, words_in) == whole

    check()


def test_only_the_commonest_words_are_kept(monkeypatch):
    monkeypatch.setattr(subwords, "MOST_WORDS", 5)
    monkeypatch.setattr(subwords, "TEXTS_AT_ONCE", 10)
    lines = [f"always {n} {'late' * (n >= 50)}" for n in range(100)]
    counts = subwords.count_words(lines, str.split)
    assert (len(counts), counts["always"], counts["late"]) == (5, 100, 50)
