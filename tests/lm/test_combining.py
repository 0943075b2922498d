"""Combinations against their members' own scores, joined by hand."""

import math
import re

import pytest
import torch
from scipy.optimize import minimize_scalar

import plait
from plait import PlaitError
from plait.interfaces import collate


@pytest.fixture(scope="module")
def ngram(language, tmp_path_factory):
    counted = {"model": None, "objectives": [], "train": "count"}
    recipe = language.override(counted).override({"model.predictor": {"type": "ngram", "order": 2}})
    return plait.train(recipe, tmp_path_factory.mktemp("ngram") / "run")


def chances(run, split):
    lines = run.tokenizers["target"].encode([row["text"] for row in run.rows(split)])
    with torch.no_grad():
        return torch.cat(run.scorer().score(lines)).exp()


def test_weights_are_the_best_on_the_validation_split(lstm, ngram, caplog):
    ours, theirs = chances(lstm, "valid"), chances(ngram, "valid")
    best = minimize_scalar(
        lambda share: -float((share * ours + (1 - share) * theirs).log().sum()), bounds=(0, 1)
    ).x
    both = plait.load(lstm.folder, {"combine": {"type": "interpolation", "runs": [ngram.folder]}})
    mixed = best * chances(lstm, "test") + (1 - best) * chances(ngram, "test")
    assert both.evaluate()["loss"] == pytest.approx(-float(mixed.log().mean()), abs=1e-3)
    assert float(re.search(r"weights: \[([\d.]+)", caplog.text)[1]) == pytest.approx(best, abs=0.02)


def test_either_may_lead_and_an_arpa_file_may_join(lstm, ngram, tmp_path):
    ngram.export("arpa", tmp_path / "model.arpa")

    def joined(run, other, weights):
        section = {"type": "interpolation", "runs": [other], "weights": weights}
        return plait.load(run.folder, {"combine": section})

    expected = -float((0.7 * chances(lstm, "test") + 0.3 * chances(ngram, "test")).log().mean())
    for both in (
        joined(lstm, tmp_path / "model.arpa", [0.7, 0.3]),
        joined(ngram, lstm.folder, [0.3, 0.7]),
    ):
        assert both.evaluate()["loss"] == pytest.approx(expected, abs=1e-4)
        [record] = both.predict(["two"], details=True)
        rescored = sum(both.score([record["output"]])[0]["token_scores"][1:])
        assert record["log_probability"] == pytest.approx(rescored, abs=1e-3)


def test_the_same_words_in_another_order_are_matched(language, lstm, tmp_path):
    counts = enumerate(reversed(lstm.tokenizers["target"].pieces(range(4, 10))))
    (tmp_path / "text").write_text("\n".join(f"{word} " * (9 - n) for n, word in counts))
    other = plait.train(language.override({"data.train.path": tmp_path / "text"}), tmp_path / "run")
    assert other.tokenizers["target"].pieces([4]) != lstm.tokenizers["target"].pieces([4])
    section = {"type": "interpolation", "runs": [other.folder], "weights": [0, 1]}
    both = plait.load(lstm.folder, {"combine": section, "search": "greedy"})
    assert both.evaluate()["loss"] == pytest.approx(other.evaluate()["loss"])
    assert both.predict(["one"]) == plait.load(other.folder, {"search": "greedy"}).predict(["one"])


@torch.no_grad()
def forced(run, source, output):
    """Each token's log-probability, by teacher forcing."""
    [given], [answer] = (run.tokenizers["target"].encode([text]) for text in (source, output))
    batch, model = collate({"source": [[*given, 2]], "target": [[1, *answer]]}), run.model.eval()
    states = model.decode(batch, model.decoder.start(model.encode(batch))).states[0]
    return model.heads["tokens"](states).log_softmax(-1)[range(len(states)), [*answer, 2]]


SOURCES = ["eins zwei", "acht drei vier fünf eins", "vier zwei drei"]


def test_an_ensemble_of_unlike_translators(trained, recipe, tmp_path):
    other = plait.train(
        recipe.override({"model.encoder": "conv", "model.decoder": "gru"}), tmp_path
    )
    both = plait.load(trained.folder, {"combine": {"type": "ensemble", "runs": [tmp_path]}})
    for record in both.predict(SOURCES, details=True):
        ours, theirs = (forced(run, record["input"], record["output"]) for run in (trained, other))
        expected = float((ours.logaddexp(theirs) - math.log(2)).sum())
        assert record["log_probability"] == pytest.approx(expected, abs=1e-4)
    assert "loss" not in both.evaluate()


def test_fusion_with_a_model_that_took_the_translators_tokenizer(trained, language, tmp_path):
    borrowed = {"tokenizer": None, "init": {"from": trained.folder, "parts": ["tokenizer"]}}
    model = plait.train(language.override(borrowed), tmp_path)
    both = plait.load(
        trained.folder, {"combine": {"type": "fusion", "run": tmp_path, "weight": 0.3}}
    )
    for record in both.predict(SOURCES, details=True):
        own = float(forced(trained, record["input"], record["output"]).sum())
        prior = model.score([record["output"]])[0]["log_probability"]
        assert record["log_probability"] == pytest.approx(own + 0.3 * prior, abs=1e-4)


def test_refusals(lstm, trained):
    for run, section, words in [
        (trained, {"type": "fusion", "run": lstm.folder}, "other tokens than this run, such as"),
        (trained, {"type": "ensemble", "runs": [lstm.folder]}, "is no translator"),
        (trained, {"type": "interpolation", "runs": [lstm.folder]}, "is for language models"),
        (lstm, {"type": "interpolation", "runs": ["nowhere"]}, "combine.runs: .*no such folder"),
        (lstm, {"type": "interpolation", "runs": ["a"], "weights": [0.5, 0.6]}, "sum to 1"),
    ]:
        with pytest.raises(PlaitError, match=words):
            plait.load(run.folder, {"combine": section}).evaluate()
