import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait import PlaitError
from plait_tokenizers import Jieba, Word, words

TREEBANK = "the u.s. does n't pay $ N for <unk> 's third-quarter <unk> ."


def fitted(texts, **options):
    tokenizer = Word(Word.Options(**options))
    tokenizer.fit(texts)
    return tokenizer


def test_punctuation_is_split_off_and_put_back():
    text = "He said: \"Don't pay $1,000.50 (or more) - it's a T-shirt.\""
    tokenizer = fitted([text])
    (ids,) = tokenizer.encode([text])
    assert " ".join(tokenizer.pieces(ids)) == (
        "He said ￭: \"￭ Don't pay $￭ 1,000.50 (￭ or more ￭) - it's a T ￭-￭ shirt ￭. ￭\""
    )
    assert tokenizer.decode([ids]) == [text]


def test_unknown_words_and_unseen_spacing():
    tokenizer = fitted(["A dog, a cat."])
    [ids] = tokenizer.encode(["A fox , a hen."])
    assert tokenizer.decode([ids, [*map(int, ids)]]) == ["A fox, a hen.", "A <unk>, a <unk>."]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.text()
    | st.text("ab1'.,-\"( \t￭\u0301\u200d🙂²_हि")
    | st.text("好のーก้ཀ་한a1，。 \u200b\ufe0f"),
    st.sampled_from(["punctuation", "whitespace"]),
)
def test_only_whitespace_is_lost(text, split):
    tokenizer = fitted([text], split=split)
    assert tokenizer.decode(tokenizer.encode([text])) == [" ".join(text.split())]


def test_tokenised_text_keeps_its_words():
    tokenizer = fitted([TREEBANK], split="whitespace")
    (ids,) = tokenizer.encode([f" {TREEBANK} "])
    assert tokenizer.pieces(ids) == TREEBANK.split()
    assert tokenizer.vocabulary.unk not in ids


def test_a_corpus_may_declare_its_unknown_word():
    tokenizer = fitted([TREEBANK], split="whitespace", unknown="<unk>")
    assert tokenizer.encode(["<unk> zebra"]) == [[3, 3]]
    assert tokenizer.vocabulary.size == 3 + len(set(TREEBANK.split()))
    with pytest.raises(PlaitError, match="split: whitespace"):
        Word(Word.Options(unknown="<unk>"))


def test_jieba_is_silent_and_restores_its_logger_level(caplog):
    pytest.importorskip("jieba")
    caplog.set_level(logging.DEBUG, "jieba")
    words._segmenter.cache_clear()
    Jieba(Jieba.Options()).fit(["我爱北京"])
    assert not caplog.records
    assert logging.getLogger("jieba").level == logging.DEBUG
