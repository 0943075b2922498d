from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_tokenizers import Bpe, WordPiece, bpe, stretches, word_piece
from plait_tokenizers.engine import Engine
from plait_tokenizers.text import pattern

texts = st.lists(st.text("ab1,猫    \t\n\x1c\x85\xa0\u180e\u3000", max_size=12), max_size=5)

PIECE_WORD = word_piece._word(word_piece.MARK + word_piece.SOUTHEAST_ASIAN).pattern


@pytest.mark.parametrize(("kind", "word"), [(Bpe, bpe.WORD), (WordPiece, PIECE_WORD)])
def test_cutting_at_spaces_changes_no_count_and_no_id(kind, word, monkeypatch):
    monkeypatch.setattr(stretches, "REMEMBERED", 20)
    tokenizer = kind(kind.Options())
    tokenizer.fit(["ab  ba,\t \t 11\xa0 \xa0 猫猫 \x1c\x1c   \u180e a \n "] * 2)
    engine, words_in = Engine(tokenizer._splitting()), pattern(word).findall
    remembering = stretches.Remembering(engine.encode)

    @settings(derandomize=True, deadline=None, max_examples=100)
    @given(texts)
    def check(given):
        assert remembering(given) == engine.encode(given)
        whole = Counter(each for text in given for each in words_in(text))
        assert stretches.count_words(given, words_in) == whole

    check()


def test_only_the_commonest_words_are_kept(monkeypatch):
    monkeypatch.setattr(stretches, "MOST_WORDS", 5)
    monkeypatch.setattr(stretches, "TEXTS_AT_ONCE", 10)
    lines = [f"always {n} {'late' * (n >= 50)}" for n in range(100)]
    counts = stretches.count_words(lines, str.split)
    assert (len(counts), counts["always"], counts["late"]) == (5, 100, 50)
