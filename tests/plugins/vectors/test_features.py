"""tf-idf against scikit-learn's, and the tokenizers that vectors need."""

import json
import sys

import numpy as np
import pytest
import regex
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import plait
from plait import PlaitError
from plait.interfaces import collate
from plait_tokenizers import Jieba, Word
from plait_tokenizers import words as word_tokenizers

EVERY_WORD = {"token_pattern": r"\w+"}
TEXTS = [
    "A good,  good film: Good!",
    "a bad film",
    "not bad, not   bad at all",
    "坏 电影 naïve 5",
    "?",
]


def recipe(tmp_path, name, changes):
    rows = [json.dumps({"text": text, "label": "ab"[n % 2]}) for n, text in enumerate(TEXTS)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    split = {"type": "jsonl", "path": file}
    return plait.Recipe.load(name, {"data": {"train": split, "valid": split}} | changes)


@pytest.mark.parametrize(
    ("changes", "theirs"),
    [
        ({}, EVERY_WORD),
        ({"tokenizer.word": TfidfVectorizer().token_pattern}, {}),
        ({"model.embedding.tf": "log"}, EVERY_WORD | {"sublinear_tf": True}),
        (
            {"model.embedding.tf": "binary", "model.embedding.idf": False},
            EVERY_WORD | {"binary": True, "use_idf": False},
        ),
        (
            {"tokenizer.unit": "char", "tokenizer.longest": 3},
            {"analyzer": "char", "ngram_range": (1, 3)},
        ),
    ],
)
def test_tfidf_values_match_scikit_learn(tmp_path, changes, theirs):
    changes = {"tokenizer.longest": 2} | changes
    plait.build(recipe(tmp_path, "classify/sst2-tfidf", changes)).save(tmp_path / "run")
    run = plait.load(tmp_path / "run")
    tokenizer, embedding = run.tokenizers["source"], run.model.embedding
    vectorizer = TfidfVectorizer(**{"ngram_range": (1, 2)} | theirs).fit(TEXTS)
    texts = [*TEXTS, "an unseen good film"]
    batch = collate({"source": [tokenizer.frame(ids)[0] for ids in tokenizer.encode(texts)]})
    features, columns = embedding.features(batch), tokenizer.words()
    assert features.is_sparse and columns.keys() == vectorizer.vocabulary_.keys()
    ordered = features.to_dense()[:, [columns[name] for name in vectorizer.get_feature_names_out()]]
    assert np.allclose(ordered, vectorizer.transform(texts).toarray(), atol=1e-6)

    embedding.weight.detach().normal_()
    summary = run.model.encode(batch).summary
    assert torch.allclose(summary, features @ embedding.weight, atol=1e-5)


@pytest.mark.parametrize("name", ["classify/sst2-tfidf", "classify/sst2-fasttext"])
def test_the_classifiers_learn(tmp_path, name):
    changes = {"train.steps": 60, "train.validate_every": 60, "train.optimizer.lr": 0.05}
    run = plait.train(recipe(tmp_path, name, changes), tmp_path / "run")
    assert run.predict(TEXTS[:4]) == ["a", "b", "a", "b"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text("abZé\u0301ß1²_'.,-— \t\u00a0🙂\ufe0fहि", max_size=20))
def test_letters_are_what_an_expression_finds(text):
    tokenizer = Word(Word.Options(split="letters", lowercase=True))
    tokenizer.fit([text])
    expected = regex.findall(r"\p{L}[\p{L}\p{M}]*", text.lower())
    assert tokenizer.pieces(tokenizer.encode([text])[0]) == expected
    assert [text[start:end].lower() for start, end in tokenizer.spans([text])[0]] == expected


def test_text_with_no_spaces_gets_advice_that_works(small, tmp_path, caplog):
    (file := tmp_path / "zh.txt").write_text(
        "我们明天去北京看朋友。\n朋友喜欢 New York！\n" * 5, "utf-8"
    )
    unspaced = small("skipgram", {"data.train.path": file})
    assert {"朋", "友", "york"} <= plait.build(unspaced).tokenizers["source"].words().keys()
    assert "tokenizer.type=jieba" in caplog.text
    tokenizer = plait.build(unspaced.override({"tokenizer.type": "jieba"})).tokenizers["source"]
    [ids] = tokenizer.encode([text := "朋友喜欢 New York！"])
    assert tokenizer.pieces(ids) == ["朋友", "喜欢", "new", "york", "！"]
    assert tokenizer.decode([ids]) == ["朋友喜欢new york！"]
    assert tokenizer.spans([text]) == [[(0, 2), (2, 4), (5, 8), (9, 13), (13, 14)]]


def test_a_missing_segmenter_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    monkeypatch.setattr(word_tokenizers, "_segmenter", word_tokenizers._segmenter.__wrapped__)
    with pytest.raises(PlaitError, match=r"plait-nlp\[chinese\]"):
        Jieba(Jieba.Options()).fit(["朋友"])
