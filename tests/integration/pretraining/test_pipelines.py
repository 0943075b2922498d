import json

import pytest
import torch

import plait
from plait import PlaitError
from plait.training.gradient import GradientTrainer

PIPELINE = """\
stages:
  backbone:
    extends: pretrain/lstm
    data: {{train: {{type: text, path: {texts}/wiki.txt}}}}
    model: {{dim: 8}}
    train: {{steps: 2}}
  tickets:
    task: {{type: classify, pooling: last}}
    data: {{train: {{type: tsv, path: {texts}/labels.tsv}}, split: {{valid: 4}}}}
    init: {{from: backbone, parts: [embedding, decoder]}}
    freeze: [embedding]
    train: {{steps: 2}}
device: cpu
"""


@pytest.fixture
def file(texts, tmp_path):
    (tmp_path / "both.yaml").write_text(PIPELINE.format(texts=texts))
    return tmp_path / "both.yaml"


@pytest.fixture
def fitted(monkeypatch):
    """The names of the folders in which any training takes place."""
    names, fit = [], GradientTrainer.fit
    monkeypatch.setattr(
        GradientTrainer, "fit", lambda self, run: names.append(run.folder.name) or fit(self, run)
    )
    return names


def test_one_command_trains_the_stages_and_never_redoes_one(cli, file, tmp_path, fitted):
    out = tmp_path / "out"
    assert cli("train", file, "--out", out).exit_code == 0
    first, last = plait.load(out / "backbone"), plait.load(out)
    assert last.task.name == "classify"
    assert torch.equal(first.model.embedding.table, last.model.embedding.table)
    refused = cli("train", file, "train.steps=3", "--out", out)
    assert refused.exit_code == 2 and "train.steps: 2 → 3" in refused.stderr
    again = "stages.more={extends: tickets, train: {steps: 3}}"
    assert cli("train", file, again, "stages.backbone.train.steps=3", "--out", out).exit_code == 2
    assert plait.load(out).folder == out / "tickets"
    assert cli("train", file, again, "--out", out).exit_code == 0
    assert fitted == ["backbone", "tickets", "more"]
    assert cli("predict", out, "we walk").stdout.strip() in ("walk", "talk")
    assert cli("report", out).stdout.strip().endswith("more/report.html")
    assert json.loads(cli("inspect", file, "--json").stdout)["parts"].keys() >= {"decoder"}

    plait.train(plait.Recipe.load(file, {"stages.backbone": out / "backbone"}), tmp_path / "other")
    assert fitted[3:] == ["tickets"]


def test_loose_keys_are_for_the_last_stage_and_the_device_for_all(file):
    changes = ["train.seed=7", "precision=float32", "stages.backbone.model.dim=12"]
    recipe = plait.Recipe.load(file, changes)
    first, last = recipe.to_dict()["stages"].values()
    assert [each["train"]["seed"] for each in (first, last)] == [1, 7]
    assert {(e["precision"], e["device"], e["model"]["dim"]) for e in (first, last)} == {
        ("float32", "cpu", 12)
    }
    swapped = recipe.override({"stages.backbone": {"extends": "pretrain/gpt"}}).to_dict()
    assert swapped["stages"]["backbone"]["device"] == "cpu"
    assert plait.Recipe.from_dict(recipe.to_dict()).to_dict() == recipe.to_dict()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("init.from=backbon", "not an earlier stage or a run directory. Did you mean 'backbone'"),
        ("init.parts=[embedding, decoder, encoder]", "stage:backbone has no encoder"),
        ("init.parts=[embedding, decoder, heads.labels]", "has no heads.labels"),
        ("model.dim=12", r"width of the embedding is \[8\] in stage:backbone and \[12\]"),
        ("model.decoder.dim=12", r"decoder\.layers.* is \[32, 8\]"),
        ("tokenizer.vocab_size=20", "the ids would mean other tokens"),
        ("data.train.path=missing.tsv", "no such file"),
        ("stages.backbon.train.steps=1", "no stage is named 'backbon'"),
        ("stages.tickets=runs/done", "the last must be a recipe"),
        ("stages.backbone={extends: pretrain/ulmfit}", "stages of its own"),
        ("stages.backbone=pretrain/lstm", "To train a recipe"),
        ("combine={type: ensemble, runs: [backbon]}", "Did you mean 'backbone'"),
        ("stages.a/b={extends: tickets}", "only letters"),
    ],
)
def test_a_fault_in_a_later_stage_is_refused_before_the_first_trains(file, tmp_path, change, cause):
    with pytest.raises(PlaitError, match=cause):
        plait.train(plait.Recipe.load(file, [change]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tuning_a_pipeline_searches_its_last_stage(file, tmp_path, fitted):
    settings = {"trials": 2, "out": tmp_path / "tune"}
    plait.tune(file, ["task.dropout=0..0.5"], dry_run=True, **settings)
    found = plait.tune(file, ["task.dropout=0..0.5"], jobs=1, **settings)
    assert (sum(name.startswith("backbone") for name in fitted), len(fitted)) == (1, 3)
    run = plait.train(tmp_path / "tune/tuned.yaml", tmp_path / "run")
    assert run.recipe.options.task.dropout == found.tuned["task.dropout"]


def test_a_study_shares_the_stages_that_it_does_not_vary(file, tmp_path, fitted):
    axes = {"stages.backbone.train.steps": [2, 3], "task.dropout": [0.1, 0.2]}
    plait.ablate(file, axes, tune=False, seeds=2, out=tmp_path / "study", dry_run=True)
    assert not fitted
    for _ in range(2):
        study = plait.ablate(file, axes, tune=False, seeds=2, out=tmp_path / "study")
    assert [arm.status for arm in study.arms] == ["done"] * 4
    assert (sum(name.startswith("backbone") for name in fitted), len(fitted)) == (2, 10)
    assert study.arms[2].differences == ["stages.backbone.train.steps: 2 → 3"]


@pytest.mark.parametrize(
    "name",
    [*(f"transfer/{n}" for n in ("bert", "elmo", "context2vec", "cove", "gpt")), "pretrain/ulmfit"],
)
def test_each_method_goes_from_text_to_a_task(name, texts, tmp_path):
    run = plait.train(small(name, texts), tmp_path / "out")
    assert 0 <= run.scores["valid"]["accuracy"] <= 100
    assert plait.load(tmp_path / "out").predict(["we walked"]) == run.predict(["we walked"])


def small(name, texts):
    recipe, changes = plait.Recipe.load(name), {"device": "cpu"}
    files = {
        "classify": ("tsv", "labels.tsv"),
        "tag": ("conll", "tags.conll"),
        "translate": ("tsv", "pairs.tsv"),
    }
    for stage, own in recipe.to_dict()["stages"].items():
        usual = ("tsv", "labels.tsv") if own["init"] else ("text", "wiki.txt")
        kind, file = files.get(own["task"]["type"], usual)
        data = {"train": {"type": kind, "path": texts / file}, "split": {"valid": 0.05}}
        edits = {"data": data, "train.epochs": 1}
        edits |= {"train.batch_tokens": 1024}
        edits |= {} if own["init"] else {"model.dim": 16}
        if stage == "vectors":  # whose own trainer is slow to compile, and tested elsewhere
            edits |= {"train": {"type": "gradient"}, "objectives.0.subsample": 0}
            edits |= {"task": {"type": own["task"]["type"]}}
        changes |= {f"stages.{stage}.{key}": value for key, value in edits.items()}
    return recipe.override(changes)


def test_forward_and_backward_are_averaged_wherever_the_folder_moves(texts, tmp_path):
    plait.train(small("pretrain/ulmfit-both", texts), tmp_path / "out")
    out = (tmp_path / "out").rename(tmp_path / "moved")
    runs = plait.load(out / "classifier"), plait.load(out, {"combine": None}), plait.load(out)
    forward, backward, both = (
        run.predict(["we walked 2 zebras", ""], details=True)[0]["probabilities"] for run in runs
    )
    assert both == pytest.approx({name: (forward[name] + backward[name]) / 2 for name in both})
    one, other = (run.tokenizers["source"].encode(["we walked 2"])[0] for run in runs[:2])
    assert one == other[::-1]
