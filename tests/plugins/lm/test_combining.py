"""Combinations against their members' own scores, joined by hand."""

import math
import re

import pytest
import torch
from scipy.optimize import minimize_scalar

import plait
from plait import PlaitError
from plait.interfaces import collate


def counted(language, folder, changes=None):
    recipe = language.override({"model": None, "objectives": [], "train": "count"})
    predictor = {"model.predictor": {"type": "ngram", "order": 2}}
    return plait.train(recipe.override(predictor | (changes or {})), folder)


@pytest.fixture(scope="module")
def ngram(language, tmp_path_factory):
    return counted(language, tmp_path_factory.mktemp("ngram") / "run")


def chances(run, split):
    lines = run.tokenizers["target"].encode([row["text"] for row in run.rows(split)])
    with torch.no_grad():
        return torch.cat(run.scorer().score(lines)).exp()


def test_interpolation_weights_are_optimal_on_the_validation_split(lstm, ngram, caplog):
    ours, theirs = chances(lstm, "valid"), chances(ngram, "valid")
    best = minimize_scalar(
        lambda share: -float((share * ours + (1 - share) * theirs).log().sum()), bounds=(0, 1)
    ).x
    both = plait.load(lstm.folder, {"combine": {"type": "interpolation", "runs": [ngram.folder]}})
    mixed = best * chances(lstm, "test") + (1 - best) * chances(ngram, "test")
    assert both.evaluate()["loss"] == pytest.approx(-float(mixed.log().mean()), abs=1e-3)
    assert float(re.search(r"weights: \[([\d.]+)", caplog.text)[1]) == pytest.approx(best, abs=0.02)


def test_interpolation_is_symmetric_and_takes_an_arpa_file(lstm, ngram, tmp_path):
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


def test_a_run_that_names_itself_is_refused(lstm, tmp_path):
    section = {"type": "interpolation", "runs": [tmp_path / "loop"], "weights": [0.5, 0.5]}
    plait.load(lstm.folder, {"combine": section}).save(tmp_path / "loop")
    with pytest.raises(PlaitError, match="loop is combined with itself"):
        plait.load(tmp_path / "loop").evaluate()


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


def test_an_ensemble_of_different_architectures(trained, recipe, tmp_path):
    other = plait.build(recipe.override({"model.encoder": "conv", "model.decoder": "gru"}))
    other.save(tmp_path)
    both = plait.load(trained.folder, {"combine": {"type": "ensemble", "runs": [tmp_path]}})
    for record in both.predict(SOURCES, details=True):
        ours, theirs = (forced(run, record["input"], record["output"]) for run in (trained, other))
        expected = float((ours.logaddexp(theirs) - math.log(2)).sum())
        assert record["log_probability"] == pytest.approx(expected, abs=1e-4)
    assert "loss" not in both.evaluate()


def test_fusion_with_a_model_that_took_the_translators_tokenizer(trained, language, tmp_path):
    borrowed = {"tokenizer": None, "init": {"from": trained.folder, "parts": ["tokenizer"]}}
    (model := plait.build(language.override(borrowed))).save(tmp_path)
    both = plait.load(
        trained.folder, {"combine": {"type": "fusion", "run": tmp_path, "weight": 0.3}}
    )
    for record in both.predict(SOURCES, details=True):
        own = float(forced(trained, record["input"], record["output"]).sum())
        prior = model.score([record["output"]])[0]["log_probability"]
        assert record["log_probability"] == pytest.approx(own + 0.3 * prior, abs=1e-4)


def test_invalid_combinations_are_refused(lstm, trained):
    for run, section, words in [
        (
            trained,
            {"type": "fusion", "run": lstm.folder},
            "different tokens .* such as",
        ),
        (trained, {"type": "ensemble", "runs": [lstm.folder]}, "is not a translator"),
        (trained, {"type": "interpolation", "runs": [lstm.folder]}, "is for language models"),
        (lstm, {"type": "interpolation", "runs": ["nowhere"]}, "combine.runs: .*no such folder"),
        (lstm, {"type": "interpolation", "runs": ["a"], "weights": [0.5, 0.6]}, "sum to 1"),
    ]:
        with pytest.raises(PlaitError, match=words):
            plait.load(run.folder, {"combine": section}).evaluate()


@pytest.mark.parametrize("told_by", ["files", "languages"])
def test_a_translator_of_the_opposite_direction_is_refused(recipe, corpus, tmp_path, told_by):
    ours = {"task.source_lang": "de", "task.target_lang": "en"}
    theirs = {"task.source_lang": "EN-gb", "task.target_lang": "de"}
    if told_by == "files":
        unnamed = {"task.source_lang": None, "task.target_lang": None}
        swapped = {"type": "parallel", "source": corpus / "train.en", "target": corpus / "train.de"}
        ours, theirs = unnamed, unnamed | {"data.train": swapped}
    plait.build(recipe.override(theirs)).save(tmp_path)
    both = recipe.override(ours | {"combine": {"type": "ensemble", "runs": [tmp_path]}})
    with pytest.raises(PlaitError, match="translates in the opposite direction"):
        plait.build(both).predict(["eins"])


def test_a_language_model_that_reads_backward_is_refused(language, lstm, tmp_path):
    plait.build(language.override({"tokenizer.backward": True})).save(tmp_path)
    with pytest.raises(PlaitError, match="reads backward"):
        plait.load(lstm.folder, {"combine": {"type": "interpolation", "runs": [tmp_path]}}).scorer()


def test_counting_says_that_a_seed_changes_nothing(language, ngram, tmp_path, caplog):
    assert counted(language, tmp_path, {"train.seed": 2}).scores == ngram.scores
    assert "every `train.seed` gives the same model" in caplog.text


def test_a_member_with_few_positions_does_not_stop_the_text(language, ngram, tmp_path):
    decoder = {"type": "transformer", "layers": 1, "position": {"type": "learned", "length": 3}}
    plait.build(language.override({"model.decoder": decoder, "task.stride": 1})).save(tmp_path)
    section = {"type": "interpolation", "runs": [tmp_path], "weights": [0.5, 0.5]}
    both = plait.load(ngram.folder, {"combine": section})
    [record] = both.predict(["one two three four"], details=True)
    rescored = sum(both.score([record["output"]])[0]["token_scores"][4:])
    assert record["log_probability"] == pytest.approx(rescored, abs=1e-4)


def test_a_word_written_like_a_special_token_keeps_its_id(language, tmp_path):
    runs = []
    for name, text in {"ours": "a a </s> b\na", "theirs": "b b b </s> a\nb </s>"}.items():
        (file := tmp_path / f"{name}.txt").write_text(text)
        data = {split: {"type": "text", "path": file} for split in ("train", "valid")}
        changes = {"data": data, "tokenizer.split": "whitespace"}
        runs.append(counted(language, tmp_path / name, changes))
    section = {"type": "interpolation", "runs": [runs[1].folder], "weights": [0, 1]}
    both = plait.load(runs[0].folder, {"combine": section, "search": "greedy"})
    alone = plait.load(runs[1].folder, {"search": "greedy"})
    [found], [expected] = (run.predict(["a"], details=True) for run in (both, alone))
    assert found["output"] == expected["output"]
    assert found["log_probability"] == pytest.approx(expected["log_probability"])


def test_interpolation_weights_are_not_fitted_on_leaked_data(language, corpus, tmp_path):
    alone = language.override({"data": {"train": {"type": "text", "path": corpus / "train.en"}}})
    alone = alone.override({"data.valid": None, "data.test": None, "data.split.valid": 20})
    ours = counted(alone, tmp_path / "ours", {"data.split.test": 20})
    counted(alone, tmp_path / "theirs")
    section = {"type": "interpolation", "runs": [tmp_path / "theirs"]}
    with pytest.raises(PlaitError, match="trained on lines of this run's"):
        plait.load(ours.folder, {"combine": section}).evaluate()
    section = {"type": "interpolation", "runs": [ours.folder]}  # which holds out more, not less
    assert plait.load(tmp_path / "theirs", {"combine": section}).evaluate("valid")["loss"] > 0


def test_a_predictor_has_no_batches(ngram):
    with pytest.raises(PlaitError, match="does not train on batches"):
        ngram.batches()
