"""Threads can share a run."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import plait

TEXTS = ["eins drei vier", "acht zwei", "fünf vier drei eins", "zwei eins acht"]


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def assert_threads_agree(run, calls):
    run.model.eval()
    jobs = [(call, [text]) for text in TEXTS for call in calls]
    attributes = [set(vars(each)) for each in run.model.modules()]
    expected = [call(texts) for call, texts in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: job[0](job[1]), jobs * 2)) == expected * 2
    assert [set(vars(each)) for each in run.model.modules()] == attributes


def predictions(run):
    return [lambda x: run.predict(x, explain=True), lambda x: run.predict(x, details=True)]


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_threads_translate_as_one_does(recipe, precision):
    changes = {
        "model.dim": 256,
        "precision": precision,
        "task.output_extra": 0,
    }  # wide, to be packed
    run = plait.build(recipe.override(changes))
    probe = torch.randn(8, 256)
    layers = [each for each in run.model.modules() if getattr(each, "in_features", 0) == 256]

    @torch.no_grad()
    def call_a_layer(_):
        """It stays the plain layer while other threads use packed weights."""
        return [each(probe).sum().item() for each in layers]

    assert_threads_agree(run, [*predictions(run), call_a_layer])


def test_threads_score_and_sample_as_one_does(corpus):
    split = {"type": "text", "path": corpus / "valid.de"}
    sections = {
        "task": {"type": "language_model", "new_tokens": 4},
        "data": {"train": split, "valid": split},
        "tokenizer": "word",
        "model": {"dim": 16, "decoder": {"type": "transformer", "layers": 1}},
    }
    run = plait.build(plait.Recipe.from_dict(sections))
    assert_threads_agree(run, [*predictions(run), run.score])


def test_threads_classify_as_one_does(tmp_path):
    rows = [f"{text},{n % 2}" for n, text in enumerate(TEXTS)]
    (file := tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]), "utf-8")
    sections = {
        "task": "classify",
        "data": {name: {"type": "csv", "path": file} for name in ("train", "valid")},
        "tokenizer": "word",
        "model": {"dim": 16, "encoder": {"type": "transformer", "layers": 1}},
    }
    run = plait.build(plait.Recipe.from_dict(sections))
    assert_threads_agree(run, predictions(run))
