from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_tokenizers import Bpe, WordPiece, subwords
from plait_tokenizers.base import Backend, pattern

texts = st.lists(st.text("ab1,猫    \t\n\x1c\x85\xa0\u180e\u3000", max_size=12), max_size=5)

PIECE_WORD = subwords._word_pattern(subwords.ISOLATED + subwords.SOUTHEAST_ASIAN).pattern


@pytest.mark.parametrize(("kind", "word"), [(Bpe, subwords.BPE_WORD), (WordPiece, PIECE_WORD)])
def test_the_chunk_cache_changes_no_count_and_no_id(kind, word, monkeypatch):
    monkeypatch.setattr(subwords, "CACHE_SIZE", 20)
    tokenizer = kind(kind.Options())
    tokenizer.fit(["ab  ba,\t \t 11\xa0 \xa0 猫猫 \x1c\x1c   \u180e a \n "] * 2)
    backend, words_in = Backend(tokenizer._backend_json()), pattern(word).findall
    cached = subwords.CachedEncoder(backend.encode)

    @settings(derandomize=True, deadline=None, max_examples=100)
    @given(texts)
    def check(given):
        assert cached(given) == backend.encode(given)
        whole = Counter(each for text in given for each in words_in(text))
        assert subwords.count_words(given, words_in) == whole

    check()


def test_only_the_most_frequent_words_are_counted(monkeypatch):
    monkeypatch.setattr(subwords, "MAX_WORDS", 5)
    monkeypatch.setattr(subwords, "COUNT_BATCH_SIZE", 10)
    lines = [f"always {n} {'late' * (n >= 50)}" for n in range(100)]
    counts = subwords.count_words(lines, str.split)
    assert (len(counts), counts["always"], counts["late"]) == (5, 100, 50)
