"""Ranks that Plait or a real torchrun starts: how they start, fail, time out and resume."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import plait
import troubles
from core.training.test_ranks import LOOPBACK, QUICK, SHORT_ANSWERS, assert_same, troubled  # noqa: F401
from troubles import Trouble, arm


def test_launched_ranks_resume_after_one_is_killed(troubled, tmp_path, caplog):  # noqa: F811
    recipe = troubled.override({"train.processes": 2})
    before = dict(os.environ), sys.excepthook, signal.getsignal(signal.SIGTERM)
    arm(switch := tmp_path / "switch", "SIGKILL", step=4)
    with pytest.raises(plait.PlaitError, match="was killed"):
        plait.train(recipe, tmp_path / "run")
    switch.unlink()
    alone = plait.train(troubled.override({"train.accumulate": 2}), tmp_path / "alone")
    assert_same(plait.train(recipe, tmp_path / "run"), alone)
    assert "from step 2" in caplog.text
    assert (dict(os.environ), sys.excepthook, signal.getsignal(signal.SIGTERM)) == before


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("what", "error", "said"),
    [
        ("SIGSTOP", plait.PlaitError, "stopped answering"),
        slow("bug", RuntimeError, "(?s)rank 1 failed.*ZeroDivisionError: a part's own fault"),
        slow("leader", Exception, "a part's own fault"),
        slow("memory", plait.PlaitError, "in rank 1: memory ran out.*`train.accumulate`"),
        slow("nan", plait.PlaitError, "diverged at step 3"),
    ],
)
def test_a_rank_that_fails_or_times_out_ends_the_rest(troubled, tmp_path, what, error, said):  # noqa: F811
    arm(tmp_path / "switch", what, step=3)
    minutes = 0.1 if what == "SIGSTOP" else 30
    with pytest.raises(error, match=said):
        recipe = troubled.override({"train.processes": 2, "train.timeout_minutes": minutes})
        plait.train(recipe, tmp_path / "run")


def test_a_part_that_another_process_cannot_import_is_refused(recipe, registry, tmp_path):
    @plait.register
    class Nested(Trouble, name="nested"):
        pass

    with pytest.raises(plait.PlaitError, match="cannot import Nested"):
        plait.train(recipe.override({"objectives": ["nested"], "train.processes": 2}), tmp_path)


@pytest.mark.slow
def test_torchrun_restarts_and_resumes(troubled, tmp_path):  # noqa: F811
    (tmp_path / "recipe.yaml").write_text(troubled.to_yaml())
    arm(tmp_path / "switch", "rank 1 dies once", step=4)
    torchrun = "torch.distributed.run --nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    train = f"-m plait train recipe.yaml --out run --plugin {troubles.__file__}"
    done = subprocess.run(
        [sys.executable, *f"-m {torchrun} --master-port {port} {train}".split()],
        cwd=tmp_path,
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "from step 2" in done.stderr, done.stderr
    alone = plait.train(troubled.override({"train.accumulate": 2}), tmp_path / "alone")
    assert_same(plait.load(tmp_path / "run"), alone)


@pytest.mark.slow
def test_two_torchrun_nodes(recipe, tmp_path):
    """Each has a folder and a cache of its own, as on two machines."""
    recipe = recipe.override(QUICK | SHORT_ANSWERS | {"train.optimizer": "sgd"})
    (tmp_path / "recipe.yaml").write_text(recipe.to_yaml())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = []
    for node in "01":
        (home := tmp_path / node).mkdir()
        torchrun = f"torch.distributed.run --nnodes 2 --node-rank {node} --nproc-per-node 1"
        meeting = f"--master-addr 127.0.0.1 --master-port {port}"
        command = f"-m {torchrun} {meeting} -m plait train ../recipe.yaml --out run"
        nodes.append(
            subprocess.Popen(
                [sys.executable, *command.split()],
                cwd=home,
                env=os.environ | LOOPBACK | {"PLAIT_CACHE": str(home / "cache")},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
    first, second = (node.communicate() for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], (first, second)
    assert first[0].startswith("test: 20 examples") and "cpu × 2" in first[1]
    assert second[0] == "" and "Training" not in second[1] and not (tmp_path / "1/run").exists()
    alone = plait.train(recipe.override({"train.accumulate": 2}), tmp_path / "alone")
    assert_same(plait.load(tmp_path / "0/run"), alone)


@pytest.mark.slow
def test_a_worker_ends_if_rank_0_died_before_it_joined(tmp_path):
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    worker = [sys.executable, "-m", "plait.training.worker", tmp_path, str(gone.pid), "2", "1"]
    assert subprocess.run(worker, timeout=200).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "processes", "status"), [("SIGINT", 3, 130), ("SIGKILL", 2, -9)])
def test_started_processes_end_with_the_command(recipe, tmp_path, name, processes, status):
    endless = {"train.steps": 10**6, "train.validate_every": 10**6, "train.processes": processes}
    (tmp_path / "recipe.yaml").write_text(recipe.override(QUICK | endless).to_yaml())
    command = [sys.executable, "-m", "plait", "train", "recipe.yaml", "--out", "run"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as leader:
        while leader.poll() is None and not any(tmp_path.glob("run/checkpoints/step-*")):
            time.sleep(0.2)
        leader.send_signal(signal.Signals[name])
        said = leader.stderr.read()  # which ends only when every process has
    assert leader.returncode == status, said
    assert said.count("parameters on") == 1 and "Traceback" not in said
    assert ("Saved at step" in said) == (name == "SIGINT")
