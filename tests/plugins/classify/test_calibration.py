"""Probabilities and thresholds are fitted on validation, and stay with their weights."""

import json

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score

import plait
from plait import saving
from plait_classify import Classify
from plait_classify.calibration import fit_sigmoids, fit_temperature, fit_thresholds

TEXTS = ["w0 u3", "w1 u7", "w2"]


def test_temperature_is_recovered_from_sampled_labels():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5000, 4))
    gold = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    for temperature in (0.1, 1, 5):
        assert fit_temperature(logits * temperature, gold) == pytest.approx(temperature, rel=0.05)


@pytest.mark.parametrize("margin", [0.5, 3, 30])
def test_temperature_of_a_split_with_no_mistake_leaves_room_for_one(margin):
    gold = np.arange(48) % 3
    logits = margin * np.eye(3)[gold]
    assert softmax(logits[0] / fit_temperature(logits, gold))[0] == pytest.approx(0.98, abs=0.02)
    assert fit_temperature(logits[:6], gold[:6]) == 1


def test_sigmoid_calibration_undoes_each_labels_scale_and_offset():
    generator = np.random.default_rng(0)
    true = 2 * generator.normal(size=(6000, 3)) - 2
    distorted = true * [2, 3, 4] + [0, 3, -2]
    scale, offset = fit_sigmoids(distorted, generator.random(true.shape) < expit(true))
    assert np.abs(expit(scale * distorted + offset) - expit(true)).mean() < 0.015


def test_thresholds_from_a_small_split_beat_each_labels_best_threshold_there():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5100, 30)) - np.linspace(3, 7, 30)
    shares = expit(logits)
    gold = generator.random(logits.shape) < shares

    def best(own, marked):
        return max(
            [0.5, *own[marked]],
            key=lambda t: marked[own >= t].sum() / ((own >= t).sum() + marked.sum() + 1e-9),
        )

    naive = [*map(best, shares[:100].T, gold[:100].T)]
    ours, theirs, fixed = (
        f1_score(gold[100:], shares[100:] >= each, average="macro")
        for each in (fit_thresholds(logits[:100], gold[:100]), naive, 0.5)
    )
    assert ours > max(theirs, fixed) + 0.03


@pytest.fixture(scope="module")
def overfitted_recipe(tmp_path_factory):
    """A third of the labels are random, and a word of each text lets training memorise them."""
    folder, generator, data = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0), {}
    for name, count in {"train": 90, "valid": 200, "test": 300}.items():
        rows = []
        for number in range(count):
            word, noise = generator.integers(3, size=2)
            label = noise if generator.random() < 0.35 else word
            extra = "" if name == "train" else name
            rows.append(f"w{word} u{number % 90} u{number % 90} {extra}\t{label}\n")
        (folder / f"{name}.tsv").write_text("text\tlabel\n" + "".join(rows))
        data[name] = {"type": "tsv", "path": str(folder / f"{name}.tsv")}
    model = {"dim": 16, "encoder": {"type": "bag", "dropout": 0}}
    train = {"steps": 60, "validate_every": 60, "optimizer": {"lr": 0.1}}
    sections = {"task": "classify", "tokenizer": "word", "model": model, "train": train}
    return plait.Recipe.from_dict(sections | {"data": data})


@pytest.fixture(scope="module")
def run(overfitted_recipe, tmp_path_factory):
    return plait.train(overfitted_recipe, tmp_path_factory.mktemp("noisy") / "run")


def shares(run):
    return np.concatenate([run.task.vectors(each) for each in run.predict(TEXTS, details=True)])


def test_calibration_lowers_the_error_and_changes_no_prediction(run):
    raw = plait.load(run.folder, {"task.calibrate": False}).evaluate()
    calibrated = plait.load(run.folder).evaluate()
    assert calibrated["calibration_error"] < raw["calibration_error"] / 2
    assert calibrated["calibration_error"] == run.scores["test"]["calibration_error"]
    assert (calibrated["confusion"], calibrated["loss"]) == (raw["confusion"], raw["loss"])
    assert run.evaluate("valid") == run.scores["valid"]


def test_calibration_error_matches_scikit_learns_curve(run):
    records = json.loads((run.folder / "outputs/test.json").read_text())["records"]
    confidence = np.array([each["probabilities"][each["output"]] for each in records])
    correct = [each["output"] == each["reference"] for each in records]
    observed, predicted = calibration_curve(correct, confidence, n_bins=15)
    counts = np.histogram(confidence, np.linspace(0, 1, 16))[0]
    expected = 100 * np.average(np.abs(observed - predicted), weights=counts[counts > 0])
    assert run.scores["test"]["calibration_error"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("owner", "step"), [(Classify, "calibrate"), (saving, "write_final_weights")]
)
def test_calibration_is_done_on_resuming_after_a_kill(
    run, overfitted_recipe, tmp_path, monkeypatch, owner, step
):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, kill)
        plait.train(overfitted_recipe, tmp_path / "run")
    assert plait.load(tmp_path / "run").task.calibration == {}
    for _ in ("resumed", "found trained"):
        again = plait.train(overfitted_recipe, tmp_path / "run")
        assert again.scores == run.scores
        assert shares(again) == pytest.approx(shares(run))


def test_calibration_is_not_inherited_through_init(run, overfitted_recipe):
    started = plait.build(overfitted_recipe.override({"init.from": str(run.folder)}))
    assert shares(started) == pytest.approx(
        shares(plait.load(run.folder, ["task.calibrate=false"]))
    )


def test_calibration_follows_weights_that_were_changed_in_python(run, tmp_path):
    changed = plait.load(run.folder)
    with torch.no_grad():
        for each in changed.model.heads["labels"].parameters():
            each.mul_(3)
    changed.save(tmp_path / "run")
    assert shares(plait.load(tmp_path / "run")) == pytest.approx(shares(run), abs=0.01)


def test_damaged_calibration_is_refused(run, tmp_path):
    plait.load(run.folder).save(tmp_path / "run")
    (tmp_path / "run/calibration.json").unlink()
    with pytest.raises(plait.PlaitError, match=r"calibration\.json"):
        plait.load(tmp_path / "run")
