"""The local executor: how it shares out a machine, and what its workers survive."""

import json
import os
from pathlib import Path

import psutil
import pytest
import torch

import plait
from plait.interfaces import Listener, Resources, Submission
from plait_executors import Local, local
from plait_executors.machine import Machine, cgroup_memory

GB = 2**30
RATES = {"train.optimizer.lr": [0.01, 0.02]}  # so that nothing is tuned

PARTS = """
import json, os, signal, torch, plait
from plait.interfaces import Listener, PositionalEncoding

class Witness(Listener, name="witness"):
    def on_event(self, event, folder):
        if event.name == "start":
            torch.jobs_seen = getattr(torch, "jobs_seen", 0) + 1
            seen = [os.getpid(), os.getppid(), torch.get_num_threads(), torch.jobs_seen]
            (folder / "witness.json").write_text(json.dumps(seen))
            plait.notice("A witness is present.")

class Crashing(PositionalEncoding, name="crashing"):
    def embed(self, x, positions):
        os.kill(os.getpid(), signal.SIGABRT)

class Greedy(PositionalEncoding, name="greedy"):
    def embed(self, x, positions):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def machine(monkeypatch):
    def has(cores, gigabytes=64, gpus=()):
        found = Machine(cores, gigabytes * GB, gigabytes * GB, gpus)
        monkeypatch.setattr(Machine, "measure", lambda: found)

    return has


class Recorder:
    """Stands in for the fork server. The job that began first ends first."""

    def __init__(self):
        self.ready, self.running, self.given, self.most = True, [], [], 0

    def submit(self, key, function, variables):
        self.running.append(key)
        self.given.append((function(), variables.get("CUDA_VISIBLE_DEVICES")))
        self.most = max(self.most, len(self.running))

    def is_alive(self):
        return True

    def wait(self):
        return self.running.pop(0), 0


def schedule(monkeypatch, needs, count=4, limit=None):
    """Return the most jobs at once, and each one's threads and GPUs."""
    monkeypatch.setattr(local, "ForkServer", lambda *_: server)
    server, executor = Recorder(), Local(Local.Options(), limit)

    def here(threads):
        server.given.append((threads, "here"))

    job = Submission("job", Path("log"), needs, (), lambda threads: threads, here, True)
    executor.start(None)
    assert len(list(executor.run([job] * count))) == count
    assert executor.parallelism([needs] * count) == max(server.most, 1)
    return max(server.most, 1), server.given


@pytest.mark.parametrize(
    ("cores", "gigabytes", "needs", "limit", "at_once", "threads"),
    [
        (3, 64, Resources(), None, 3, 1),
        (16, 64, Resources(), None, 4, 1),
        (16, 64, Resources(), 1, 1, 1),
        (1, 64, Resources(), 2, 2, 1),
        (16, 2, Resources(), None, 2, 1),
        (12, 64, Resources(threads=4), None, 3, 4),
        (12, 64, Resources(threads=4), 2, 2, 4),
        (12, 64, Resources(threads=8), None, 1, 12),
        (12, 64, Resources(threads=2, memory=40 * GB), None, 1, 12),
        (4, 64, Resources(threads=2, processes=2), None, 2, 2),
    ],
)
def test_jobs_fill_the_cores_within_memory_and_the_last_has_the_same_threads(
    machine, monkeypatch, cores, gigabytes, needs, limit, at_once, threads
):
    machine(cores, gigabytes)
    most, given = schedule(monkeypatch, needs, limit=limit)
    assert (most, [each for each, _ in given]) == (at_once, [threads] * 4)


@pytest.mark.parametrize(
    ("needs", "limit", "expected"),
    [
        (Resources(), None, (4, ["1", "3", "5", "7", "1"])),
        (Resources(), 5, (5, ["1", "3", "5", "7", "1"])),
        (Resources(processes=2), None, (2, ["1,3", "5,7", "1,3", "5,7", "1,3"])),
        (Resources(device="cuda:2"), None, (1, ["here"] * 5)),
        (Resources(device="cpu"), None, (2, [None] * 5)),
    ],
)
def test_each_job_gets_gpus_of_its_own(machine, monkeypatch, needs, limit, expected):
    machine(2, gpus=("1", "3", "5", "7"))
    most, given = schedule(monkeypatch, needs, 5, limit)
    assert (most, [gpus for _, gpus in given]) == expected


def test_the_machine_obeys_torchs_threads_and_cuda_visible_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,2")
    assert (Machine.measure().cores, Machine.measure().gpus) == (1, ("6", "2"))


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "unlimited"),
    [
        ("0::/job/step", "job", "memory.max", "anon", "max"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss", 2**63),
    ],
)
def test_a_cgroups_memory_limit_counts_its_parents(tmp_path, line, folder, limit, usage, unlimited):
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    for name, value in [(folder, 1000), (f"{folder}/step", unlimited)]:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / limit).write_text(f"{value}\n")
        (tmp_path / name / "memory.stat").write_text(f"{usage} 300\nfile 500\n")
    assert min(cgroup_memory(tmp_path / "cgroup", tmp_path)) == (1000, 700)


def test_workers_share_no_state_survive_crashes_and_give_the_same_weights(
    cli, quick, machine, registry, monkeypatch
):
    Path("parts.py").write_text(PARTS)
    shared = ["ablate", "toy.yaml", "train.optimizer.lr=0.01,0.02", "--seeds", 1, "--json"]
    shared += ["--plugin", "parts.py", "train.listeners=[witness]"]
    children = psutil.Process().children()
    machine(2)
    monkeypatch.setattr(local, "SECONDS_TO_START", 0)
    result = cli(*shared, "model.decoder.position=none,crashing,greedy", "--out", "apart")
    arms = json.loads(result.stdout)["arms"]
    assert [arm["status"] for arm in arms] == ["done", "failed", "failed"] * 2
    assert "Abort" in arms[1]["reason"] and "memory" in arms[2]["reason"]
    assert Path(arms[1]["reason"].rpartition("See ")[2][:-1]).is_file()
    assert "will resume alone" in result.stderr and "A witness is present." in result.stderr
    assert psutil.Process().children() == children

    runs = [run for arm in arms for run in arm["runs"]]
    seen = [json.loads(Path("apart", run, "witness.json").read_text()) for run in runs]
    pids, parents, threads, jobs_seen = map(set, zip(*seen, strict=True))
    assert (len(pids - {os.getpid()}), len(parents), threads, jobs_seen) == (2, 1, {1}, {1})

    monkeypatch.setattr(torch, "jobs_seen", 0, raising=False)
    here = json.loads(
        cli(*shared, "model.decoder.position=none", "--jobs", 1, "--out", "here").stdout
    )
    assert torch.jobs_seen == 2
    for run, [other] in zip(runs, (arm["runs"] for arm in here["arms"]), strict=True):
        weights = [Path(each, "weights.safetensors") for each in (f"apart/{run}", f"here/{other}")]
        assert weights[0].read_bytes() == weights[1].read_bytes()


def test_a_study_of_a_second_does_not_wait_for_workers(quick, machine):
    machine(2)
    children = psutil.Process().children()
    study = plait.ablate(quick, RATES, seeds=1, out="s")
    assert [arm.status for arm in study.arms] == ["done"] * 2 and not Path("s/logs").exists()
    assert psutil.Process().children() == children


def test_a_registered_class_runs_in_this_process_with_the_threads_asked_for(
    quick, machine, registry
):
    seen = set()

    @plait.register
    class Watcher(Listener, name="watcher"):
        def on_event(self, event, folder):
            seen.add(torch.get_num_threads())

    machine(2)
    watched = quick.override({"train.listeners": ["watcher"]})
    plait.ablate(watched, RATES, seeds=1, jobs=2, executor={"threads": 2}, out="s")
    assert seen == {2} and torch.get_num_threads() == 1
