"""`classify/linear`, against scikit-learn."""

import json
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import plait

TOPICS = ["refund", "password", "delivery", "invoice"]
FILLER = ["my", "the", "is", "not", "please", "help", "today", "again", "order", "account"]


def texts(count, topics, seed=0):
    chance = random.Random(seed)
    words = ([TOPICS[n % topics], *chance.choices(FILLER + TOPICS[:1], k=4)] for n in range(count))
    return [" ".join(chance.sample(each, 5)) for each in words]


def trained(folder, inputs, labels, overrides=None):
    lines = (
        json.dumps({"text": x, "label": y}) + "\n" for x, y in zip(inputs, labels, strict=True)
    )
    (file := folder / "train.jsonl").write_text("".join(lines))
    data = {"data": {"train": {"type": "jsonl", "path": str(file)}}}
    plait.train(plait.Recipe.load("classify/linear", data | (overrides or {})), folder / "run")
    return plait.load(folder / "run")


def peer(model):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer=character_ngrams, sublinear_tf=True)
    return make_pipeline(make_union(words, characters), model)


def character_ngrams(text):
    padded = [f" {word} " for word in text.split()]
    return [w[at : at + n] for w in padded for n in range(2, 6) for at in range(len(w) - n + 1)]


@pytest.mark.parametrize("topics", [2, 4])
def test_linear_logits_are_those_of_scikit_learns_svm_up_to_a_scale(tmp_path, monkeypatch, topics):
    monkeypatch.setattr("plait_classify.svm.TOLERANCE", 1e-6)
    inputs, new = texts(60, topics), texts(12, topics, seed=1)
    labels = [f"c{n % topics}" for n in range(60)]
    run = trained(tmp_path, inputs, labels, {"train.c": 0.5})
    assert run.model.embedding.weight.shape[1] == topics
    theirs = peer(LinearSVC(C=0.5, tol=1e-6)).fit(inputs, labels).decision_function(new)
    theirs = theirs[:, None] if topics == 2 else theirs[:, 1:] - theirs[:, :1]
    ours = np.log([list(each["probabilities"].values()) for each in run.predict(new, details=True)])
    ours = ours[:, 1:] - ours[:, :1]
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=5e-3)


def test_linear_regression_is_ridge_regression(tmp_path):
    inputs, values = texts(40, 4), [100.0 + 10 * (n % 4) for n in range(40)]
    run = trained(tmp_path, inputs, values, {"task.regression": True, "train.c": 2})
    new = texts(8, 4, seed=1)
    theirs = peer(Ridge(0.25)).fit(inputs, values).predict(new)
    np.testing.assert_allclose([float(each) for each in run.predict(new)], theirs, atol=0.05)


def test_linear_is_confident_without_validation_and_reads_misspellings_and_chinese(tmp_path):
    chinese = [
        "退款还没到账",
        "请帮我退款",
        "我要申请退款",
        "忘记密码了",
        "密码不对啊",
        "怎么修改密码",
    ]
    inputs = [*texts(40, 2), *chinese, "a class of one record"]
    labels = [*TOPICS[:2] * 20, *["refund"] * 3, *["password"] * 3, "other"]
    found = trained(tmp_path, inputs, labels).predict(
        ["passwrod", "退款呢", "我的密码"], details=True
    )
    assert [each["output"] for each in found] == ["password", "refund", "password"]
    assert (
        plait.load(tmp_path / "run").predict(["password please"], details=True)[0]["probability"]
        > 0.8
    )


def test_linear_gives_several_labels_and_chooses_c_on_validation(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("plait_classify.svm.MOST_CROSS_VALIDATED", 50)
    inputs = texts(120, 4)
    labels = [[each for each in TOPICS if each in text] for text in inputs]
    run = trained(tmp_path, inputs, labels, {"task.multi_label": True, "data.split.valid": 40})
    assert "on the validation split" in caplog.text
    assert run.scores["valid"]["micro_f1"] > 95
    [found] = run.predict(["help my refund invoice today"], details=True)
    assert {name for name, p in found["probabilities"].items() if p > 0.5} == {"refund", "invoice"}


@pytest.mark.parametrize(
    "change", ["model.encoder=lstm", "model.embedding=lookup", "task.pooling=max"]
)
def test_svm_refuses_a_model_that_is_not_linear(cli, change):
    result = cli("check", "classify/linear", change)
    assert result.exit_code == 2 and "train: gradient" in " ".join(result.stderr.split())
