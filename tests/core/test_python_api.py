"""A run from Python: data in memory, an ordinary module, and a guest in its caller's process."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import torch
from torch import nn

import plait

RECORDS = [
    {"body": f"{word} {number}", "queue": queue}
    for number in range(20)
    for word, queue in [("refund", "billing"), ("crash", "bugs")]
]


def classifier(train):
    sections = {"task": "classify", "tokenizer": "word", "train": {"steps": 2}}
    model = {"dim": 8, "encoder": "gru"}
    return plait.Recipe.from_dict(sections | {"model": model, "data": {"train": train}})


@pytest.mark.parametrize("kind", ["list", "dataset", "frame", "class labels"])
def test_a_split_may_be_given_in_memory(kind):
    dataset = datasets.Dataset.from_list(RECORDS)
    records = {
        "list": lambda: RECORDS,
        "dataset": lambda: dataset,
        "frame": dataset.to_pandas,
        "class labels": lambda: dataset.class_encode_column("queue"),
    }[kind]()
    recipe = classifier({"records": records, "text": "body", "label": "queue"})
    held_out = [{"text": "refund please", "label": "billing"}]
    run = plait.build(recipe.override({"data.valid": held_out}))
    assert list(run.rows()) == [{"text": each["body"], "label": each["queue"]} for each in RECORDS]
    assert run.dataset("valid").to_list() == held_out


def test_a_run_on_records_in_memory_resumes_only_on_the_same_records(tmp_path, caplog):
    records = [{"text": each["body"], "label": each["queue"]} for each in RECORDS]
    plait.train(classifier(records), tmp_path)
    plait.train(classifier(copy.deepcopy(records)), tmp_path)
    assert "already trained" in caplog.text
    with pytest.raises(plait.PlaitError, match="content has changed"):
        plait.train(classifier(records[1:]), tmp_path)


def test_records_deleted_from_the_cache_are_asked_for_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    records = [{"text": each["body"], "label": each["queue"]} for each in RECORDS]
    recipe = classifier(records).override({"data.split.valid": 0.05})
    before = plait.train(recipe, tmp_path / "run").evaluate("valid")
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(plait.PlaitError, match=r"data\.train was given from Python"):
        plait.load(tmp_path / "run").evaluate("valid")
    again = plait.load(tmp_path / "run", {"data.train": records}).evaluate("valid")
    assert again["accuracy"] == before["accuracy"]


@pytest.mark.parametrize("records", [[], [{"text": "a"}, {"text": ["b"]}]])
def test_records_that_form_no_table_are_refused(records):
    with pytest.raises(plait.PlaitError, match=r"data\.train: these records do not form a table"):
        classifier(records)


def test_logits_from_token_ids_give_the_predicted_probabilities():
    run = plait.build(classifier({"records": RECORDS, "text": "body", "label": "queue"}))
    tokenizer = run.tokenizers["source"]
    ids = torch.tensor([tokenizer.frame(tokenizer.encode(["refund 3"])[0])[0]])
    [record] = run.predict(["refund 3"], details=True)
    found = run.model.eval().logits(ids).softmax(-1)[0].tolist()
    assert found == pytest.approx(list(record["probabilities"].values()))
    assert run.model.hidden_states(ids).states.shape == (*ids.shape, 16)  # both directions


def test_a_translators_logits_give_its_loss(trained):
    raw = next(trained.batches("valid", prepared=False))
    target, real = raw["target"], raw["target.mask"]
    logits = trained.model.logits(raw["source"], raw["source.mask"], target[:, :-1], real[:, :-1])
    loss = nn.functional.cross_entropy(logits[real[:, 1:]], target[:, 1:][real[:, 1:]])
    assert loss.exp().item() == pytest.approx(trained.evaluate("valid")["perplexity"], rel=1e-4)


class LowRank(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(base.in_features, 2))
        self.up = nn.Parameter(torch.zeros(2, base.out_features))

    def forward(self, x):
        return self.base(x) + x @ self.down @ self.up


@pytest.mark.parametrize("stack", ["transformer", "conv", "gru"])
def test_linear_layers_can_be_wrapped_by_a_function(recipe, stack):
    run = plait.build(recipe.override({"model.encoder": stack, "model.decoder": stack}))
    before = run.predict(["eins zwei"])
    model = run.model.requires_grad_(False)
    model.replace_modules(lambda _, each: LowRank(each) if isinstance(each, nn.Linear) else None)
    assert run.predict(["eins zwei"]) == before
    model.loss(next(run.batches())).backward()
    adapters = [each for each in model.modules() if isinstance(each, LowRank)]
    assert adapters and all(each.up.grad.any() for each in adapters)


def test_layers_are_listed_by_name(trained):
    assert list(trained.model.layers()) == ["encoder.layers.0", "decoder.layers.0"]


def test_save_updates_a_runs_own_folder_and_no_other(trained, tmp_path):
    trained.save(tmp_path)
    run = plait.train(plait.load(tmp_path).recipe, tmp_path.parent / f"{tmp_path.name}-scored")
    with torch.no_grad():
        run.model.embedding.table.mul_(2)
    run.save()
    loaded = plait.load(run.folder)
    assert torch.equal(loaded.model.embedding.table, run.model.embedding.table)
    assert loaded.scores == {} and not (run.folder / "report.html").exists()
    with pytest.raises(plait.PlaitError, match="already holds a run"):
        run.save(tmp_path)


GUEST = """
import logging, os, signal, sys, warnings
import datasets, matplotlib, numpy, torch, torch._dynamo
import plait

def settings():
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(each) for each in signal.valid_signals()],
        "logging": (logging.root.level, list(logging.root.handlers)),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
        "datasets": (datasets.is_progress_bar_enabled(), datasets.config.HF_UPDATE_DOWNLOAD_COUNTS),
        "matplotlib": dict(matplotlib.rcParams.copy(), backend=None),
    }

before = settings()
records = [{"source": f"a {n}", "target": f"b {n}"} for n in range(40)]
recipe = plait.Recipe.load("quickstart", {"data": {"train": records}, "train.steps": 2})
plait.load(plait.train(recipe, "run").folder).predict(["a 1"])
sys.exit(", ".join(name for name, value in settings().items() if value != before[name]) or None)
"""


def test_training_changes_no_setting_of_its_callers_process(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", GUEST], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_masked_language_models_logits_pass_through_its_transform(tmp_path):
    (file := tmp_path / "a.txt").write_text("".join(f"one two {n}\n" for n in range(40)))
    data = {"train": {"type": "text", "path": file}}
    sections = {"task": "fill", "data": data, "tokenizer": "wordpiece", "objectives": ["mlm"]}
    model = {"dim": 8, "encoder": {"type": "transformer", "layers": 1}}
    model = plait.build(plait.Recipe.from_dict(sections | {"model": model})).model.eval()
    ids = torch.tensor([[5, 6, 7], [7, 6, 5]])
    expected = model.heads["tokens"](model.heads["transform"](model.hidden_states(ids).states))
    torch.testing.assert_close(model.logits(ids), expected)


def test_saving_in_place_spares_a_newer_run_and_ends_the_recipes_claim(tmp_path):
    recipe = classifier({"records": RECORDS, "text": "body", "label": "queue"})
    old = plait.train(recipe, tmp_path / "run")
    shutil.rmtree(old.folder)
    new = plait.train(other := recipe.override({"train.seed": 9}), tmp_path / "run")
    with pytest.raises(plait.PlaitError, match="now holds another run"):
        old.save()
    new.model.embedding.table.data.zero_()
    new.save()
    with pytest.raises(plait.PlaitError, match=r"replaced by `run\.save"):
        plait.train(other, new.folder)


def test_records_in_memory_read_alike_in_every_split():
    def records(labels):
        return [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)]

    valid = datasets.Dataset.from_list(records([-1, 1, 2])).to_iterable_dataset().map(dict)
    train = [*records([-2, -1, 1, 2]), {"text": float("nan"), "label": 1}]
    run = plait.build(classifier(train).override({"data.valid": valid}))
    assert [row["label"] for row in run.rows("valid")] == ["-1", "1", "2"]
    with pytest.raises(plait.PlaitError, match="with_transform"):
        classifier(datasets.Dataset.from_list(train[:2]).with_transform(dict))


def test_mapping_a_runs_dataset_keeps_its_cache_entry():
    recipe = classifier({"records": RECORDS, "text": "body", "label": "queue"})
    mapped = plait.build(recipe).dataset("train").map(lambda row: {"size": len(row["text"])})
    plait.build(recipe).dataset("train")
    assert Path(mapped.cache_files[0]["filename"]).is_file()


def test_a_recurrent_decoders_layers_can_be_wrapped(recipe):
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, *args):
            return self.inner(*args)

    model = plait.build(recipe.override({"model.decoder": "gru"})).model.eval()
    ids, layers = torch.tensor([[5, 6, 2]]), model.layers()
    before = model.logits(ids, target=ids)
    model.replace_modules(lambda name, module: Wrapper(module) if name in layers else None)
    torch.testing.assert_close(model.logits(ids, target=ids), before)
