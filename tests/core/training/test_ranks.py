"""Two ranks under torchrun against one process. The tests share the second rank, to save time."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import plait
import troubles
from plait.analysis import report
from plait.interfaces import Listener, option
from plait_search import Beam
from toy import files
from troubles import Trouble, arm

NO_DROPOUT = {"model.encoder.dropout": 0, "model.decoder.dropout": 0}
QUICK = {"train.steps": 6, "train.checkpoint_every": 2, "train.metric": "loss"}
SHORT_ANSWERS = {"task.output_ratio": 0, "task.output_extra": 3}
LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}


class Halt(Listener, name="halt"):
    class Options(Listener.Options):
        step: int = option(3, "When.")

    def on_event(self, event, folder):
        if event.name == "train" and event.step == self.options.step:
            signal.raise_signal(signal.SIGINT)


class Pair:
    """This process and one more, in the surroundings that torchrun would give them."""

    def __init__(self, folder):
        self.store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        self.environment = LOOPBACK | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self.store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "WORLD_SIZE": "2",
        }
        self.errors = folder / "errors"
        with self.errors.open("w") as errors:
            self.other = subprocess.Popen(
                [sys.executable, troubles.__file__],
                env=os.environ | self.environment | {"RANK": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def train(self, recipe, out):
        """`heard` is then what the other process got: scores and weights, or an error."""
        print("go", file=self.other.stdin, flush=True)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (self.environment | {"RANK": "0"}).items():
                patch.setenv(name, value)
            patch.setattr(sys, "excepthook", sys.excepthook)
            try:
                return plait.train(recipe, out)
            finally:
                self.heard = json.loads(self.other.stdout.readline())


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    pair = Pair(tmp_path_factory.mktemp("pair"))
    with pair.other:
        yield pair
        pair.other.kill()
    dist.destroy_process_group()


@pytest.fixture
def troubled(recipe, registry, tmp_path):
    plait.register(Trouble)
    trouble = {"type": "trouble", "switch": str(tmp_path / "switch")}
    return recipe.override(QUICK | SHORT_ANSWERS | {"objectives": ["next_token", trouble]})


def assert_same(run, other, *, exactly=False):
    bounds = {"rtol": 0, "atol": 0} if exactly else {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(run.model.state_dict(), other.model.state_dict(), **bounds)


def logged(run, name):
    lines = (run.folder / "metrics.jsonl").read_text().splitlines()
    return [each[name] for each in map(json.loads, lines) if name in each]


def pairs(folder, name, sources, targets):
    (folder / f"{name}.de").write_text("\n".join(sources), encoding="utf-8")
    (folder / f"{name}.en").write_text("\n".join(targets), encoding="utf-8")
    return {f"data.{name}": files(folder, name)}


def test_the_gradient_is_that_of_one_batch(pair, troubled, tmp_path):
    """Targets of 1 and 20 tokens, one a process. One plain SGD step shows the gradient."""
    data = pairs(tmp_path, "train", ["eins", "zwei"], ["one", "two " * 20])
    step = {"train.steps": 1, "train.optimizer": {"type": "sgd", "lr": 1}, "train.clip": 0}
    recipe = troubled.override(NO_DROPOUT | data | step)
    start = plait.build(recipe)
    (loss := start.model.loss(next(start.batches()))).backward()
    expected = [p if p.grad is None else p - p.grad for p in start.model.parameters()]
    run = pair.train(recipe, tmp_path / "run")
    torch.testing.assert_close(list(run.model.parameters()), expected)
    assert logged(run, "loss")[0] == pytest.approx(loss.item())
    assert pair.heard == [run.scores, troubles.fingerprint(run)]
    said = pair.errors.read_text().splitlines()
    assert [line for line in said if "[c10d]" not in line] == []  # torch warns if there is no DNS


def test_a_rank_whose_loss_is_constant_still_joins_the_update(pair, troubled, tmp_path):
    data = pairs(tmp_path, "train", ["eins", "zwei"], ["one", "two " * 20])
    recipe = troubled.override(data | {"objectives": [{"type": "trouble", "only_long": True}]})
    alone = plait.train(recipe.override({"train.accumulate": 2}), tmp_path / "alone")
    assert_same(pair.train(recipe, tmp_path / "run"), alone)


def test_uneven_batches_and_five_rows_to_score(pair, troubled, tmp_path):
    """A long pair is a batch alone, so one process has nothing to do in that update."""
    sources, targets = (
        ["eins zwei", "drei", "vier", "acht"],
        ["two one", "three", "four", "a " * 20],
    )
    data = pairs(tmp_path, "train", sources, targets)
    data |= pairs(tmp_path, "test", [*sources, "zwei"], [*targets, "two"])
    decaying = {"type": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    recipe = troubled.override(
        NO_DROPOUT | data | {"train.batch_tokens": 12, "train.optimizer": decaying}
    )
    alone, shared = plait.train(recipe, tmp_path / "1"), pair.train(recipe, tmp_path / "2")
    assert_same(shared, alone)
    assert shared.model.objectives["trouble"].never.eq(1).all()
    for name in ("loss", "gradient_norm", "perplexity"):
        assert logged(shared, name) == pytest.approx(logged(alone, name), rel=1e-4)
    assert shared.scores["test"]["examples"] == 5
    assert shared.scores["test"]["chrf"] == alone.scores["test"]["chrf"]
    assert shared.predict([*sources, "zwei"]) == alone.predict([*sources, "zwei"])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_auxiliary_losses_and_idle_experts_on_two_ranks(pair, recipe, tmp_path, optimizer):
    """Few tokens leave most experts idle, and the long pair leaves one process with no example."""
    sources = ["eins zwei", "drei", "vier", "acht"]
    data = pairs(tmp_path, "train", sources, ["two one", "three", "four", "a " * 20])
    moe = {"type": "moe", "experts": 12, "top_k": 1, "hidden_dim": 4, "balance_weight": 0.5}
    changes = {
        "model.encoder.feed_forward": moe,
        "model.decoder.feed_forward": moe,
        "model.encoder.self_attention.bias": False,  # Adam would magnify a key bias's rounding
        "model.decoder.self_attention.bias": False,
        "model.decoder.attention.bias": False,
        "train.batch_tokens": 12,
        "train.log_every": 1,
        "train.optimizer": {"type": optimizer, "lr": 0.01, "weight_decay": 0.1},
    }
    recipe = recipe.override(QUICK | SHORT_ANSWERS | NO_DROPOUT | data | changes)
    alone, shared = plait.train(recipe, tmp_path / "1"), pair.train(recipe, tmp_path / "2")
    assert_same(shared, alone)
    for name in ("source.load_balance.loss", "target.load_balance.loss", "gradient_norm"):
        assert len(logged(alone, name)) == 6
        assert logged(shared, name) == pytest.approx(logged(alone, name), rel=1e-4)


def test_processes_are_micro_batches_with_the_same_masks_and_dropout(pair, corpus, tmp_path):
    """A pipeline: a BERT, and then a classifier with a frozen part, whose layers thaw in turn."""
    (tmp_path / "labels.tsv").write_text("label\ttext\n" + "a\tone two\nb\tfive\n" * 8)
    table = {"type": "tsv", "path": tmp_path / "labels.tsv"}

    def pipeline(accumulate):
        train = {"steps": 4, "batch_tokens": 64, "accumulate": accumulate, "optimizer": "sgd"}
        backbone = {
            "task": "fill",
            "data": {"train": {"type": "text", "path": corpus / "train.en"}, "split": {"valid": 4}},
            "tokenizer": {"type": "wordpiece", "vocab_size": 60},
            "model": {"dim": 16, "encoder": {"type": "transformer", "layers": 2}},
            "objectives": ["mlm"],
            "train": train,
        }
        classifier = {
            "task": "classify",
            "data": {"train": table, "valid": table},
            "init": {"from": "backbone"},
            "freeze": ["embedding"],
            "train": train | {"unfreeze_every": 1, "recompute": True},
        }
        stages = {"backbone": backbone, "classifier": classifier}
        return plait.Recipe.from_dict({"stages": stages, "device": "cpu", "precision": "float32"})

    assert_same(pair.train(pipeline(2), tmp_path / "2"), plait.train(pipeline(4), tmp_path / "1"))


def test_carried_state_resumes_with_any_number_of_processes(pair, corpus, registry, tmp_path):
    plait.register(Halt)
    text = {"type": "text", "path": corpus / "test.en"}
    recipe = plait.Recipe.from_dict(
        {
            "task": {"type": "language_model", "context": "running", "length": 4},
            "data": {"train": text, "valid": text},
            "tokenizer": "word",
            "model": {"dim": 8, "decoder": {"type": "lstm", "dropout": 0}},
            "train": {"epochs": 2, "batch_tokens": 20, "log_every": 1, "optimizer": "sgd"},
            "device": "cpu",
            "precision": "float32",
        }
    )
    for train, step in [(pair.train, 2), (plait.train, 3), (pair.train, 7)]:
        with pytest.raises(KeyboardInterrupt):
            train(recipe.override({"train.listeners": [Halt.Options(step=step)]}), tmp_path / "2")
    assert_same(pair.train(recipe, tmp_path / "2"), plait.train(recipe, tmp_path / "1"))


def test_time_and_patience_end_both(pair, troubled, tmp_path):
    timed = pair.train(troubled.override({"train.minutes": 1e-9}), tmp_path / "timed")
    assert set(logged(timed, "step")) == {1}
    unruly = {"train.optimizer": {"type": "sgd", "lr": 2}, "train.steps": 60}
    watched = unruly | {"train.patience": 1, "train.validate_every": 1}
    run = pair.train(troubled.override(watched), tmp_path / "patient")
    assert logged(run, "step")[-1] < 60 and pair.heard[0] == run.scores


def test_a_signal_to_the_other_process_saves(pair, troubled, tmp_path, caplog):
    unbroken = pair.train(troubled, tmp_path / "unbroken")
    arm(switch := tmp_path / "switch", "SIGTERM", step=2)
    with pytest.raises(KeyboardInterrupt) as stopped:
        pair.train(troubled, tmp_path / "run")
    assert stopped.value.exit_code == 128 + signal.SIGTERM and pair.heard[0] == "Interrupted"
    assert "Saved at step 2" in caplog.text
    switch.unlink()
    assert_same(pair.train(troubled, tmp_path / "run"), unbroken, exactly=True)


def test_what_cannot_be_shared_is_refused(pair, recipe, corpus, registry, tmp_path):
    with pytest.raises(plait.PlaitError, match="torchrun started 2"):
        pair.train(recipe.override({"train.processes": 3}), tmp_path)
    counted = plait.Recipe.load(
        "lm/ngram", {"data": {"train": {"type": "text", "path": corpus / "test.en"}}}
    )
    with pytest.raises(plait.PlaitError, match="count works in one process"):
        pair.train(counted, tmp_path)
    assert pair.heard[0] == "PlaitError"
    with pytest.raises(plait.PlaitError, match="processes"):
        counted.override({"train.processes": 2})


def test_a_nan_loss_on_one_rank_stops_both(pair, troubled, tmp_path):
    arm(tmp_path / "switch", "nan", step=3)
    with pytest.raises(plait.PlaitError, match="diverged at step 3"):
        pair.train(troubled, tmp_path / "run")
    assert pair.heard[0] == "DivergedError"


def test_ranks_share_validation_and_get_one_processes_scores(pair, recipe, tmp_path, monkeypatch):
    small = {"task.batch_tokens": 8, "train.steps": 2, "train.optimizer": "sgd", "data.test": None}
    recipe, search, rows = recipe.override(NO_DROPOUT | small), Beam.search, []

    def counting(self, scorer, state, prompt, *rest):
        rows.append(len(prompt))
        return search(self, scorer, state, prompt, *rest)

    monkeypatch.setattr(Beam, "search", counting)
    monkeypatch.setattr(report, "attempt", lambda run: None)
    shared = pair.train(recipe, tmp_path / "2")
    assert 4 <= sum(rows) <= 8  # of the 12 examples
    assert shared.scores["valid"] == plait.load(tmp_path / "2").evaluate("valid")
