import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait_tokenizers import Bpe, Char, Word

CORPUS = ["the cat sat on the mat.", "the café, the 猫"]


def fitted(kind, **options):
    tokenizer = kind(kind.Options(**options))
    tokenizer.fit(CORPUS)
    return tokenizer


def slices(tokenizer, text):
    return [text[start:end] for start, end in tokenizer.spans([text])[0]]


def test_spans_refer_to_the_text_before_it_was_normalised():
    tokenizer = fitted(Word, lowercase=True, normalize="nfkc")
    text = "İstanbul,  ﬁve 🙂 Cafe\u0301 (２)"
    assert slices(tokenizer, text) == ["İstanbul", ",", "ﬁve", "🙂", "Cafe\u0301", "(", "２", ")"]


def test_each_byte_of_a_character_points_at_all_of_it():
    assert slices(fitted(Bpe), "the  the é") == ["the", " ", "the", " ", "é"]
    assert slices(fitted(Bpe), "the犬") == ["the", "犬", "犬", "犬"]


@pytest.mark.parametrize("options", [{}, {"lowercase": True, "normalize": "nfkc"}])
@pytest.mark.parametrize("kind", [Bpe, Word, Char])
def test_spans_cover_any_text_in_order(kind, options):
    tokenizer = fitted(kind, **options)

    @settings(derandomize=True, deadline=None, max_examples=60)
    @given(st.text("the cat,.İßé\u0301…猫🙂\t\u00a0\u200d한"))
    def check(text):
        (ids,), (spans,) = tokenizer.encode([text]), tokenizer.spans([text])
        assert len(spans) == len(ids)
        assert [start for start, _ in spans] == sorted(start for start, _ in spans)
        covered = {place for start, end in spans for place in range(start, end)}
        assert covered >= {place for place, each in enumerate(text) if not each.isspace()}
        assert covered <= set(range(len(text)))

    check()
