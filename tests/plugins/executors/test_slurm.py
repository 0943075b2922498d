"""The Slurm executor, against stand-ins for Slurm's commands. tests/slurm has a real cluster."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

import plait
from plait.interfaces import Listener
from plait_executors import slurm

STUDY = ["ablate", "toy.yaml", "train.optimizer.lr=0.01,0.02", "--seeds", 1, "--out", "s", "--json"]
COMMANDS = {
    "srun": "",
    "sbatch": """
        test -e refuse && { echo 'sbatch: error: invalid partition specified' >&2; exit 1; }
        cat "$1" >>scripts; echo "$SLURM_CONF $SLURM_JOB_ID" >variables
        echo "Submitted batch job $(grep -c job-name scripts)"
    """,
    # Each call takes the next line of `states`, and gives that state to the newest array's jobs.
    "squeue": """
        state=$(head -1 states); sed -i.old 1d states
        test "$state" = busy && { echo 'Socket timed out' >&2; exit 1; }
        name=$(grep job-name scripts | tail -1 | cut -d= -f2)
        for index in 0 1; do echo "$name|$index|7_$index|${state:-CANCELLED}"; done
    """,
}


@pytest.fixture
def cluster(quick, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "POLL_SECONDS", (0, 0))

    def goes_through(*states):
        Path("states").write_text("".join(f"{state}\n" for state in states))

    goes_through()
    return goes_through


def submitted(flag):
    lines = Path("scripts").read_text().splitlines()
    return [line.partition("=")[2] for line in lines if line.startswith(f"#SBATCH --{flag}=")]


def test_flags_edit_a_study_files_executor_and_reach_sbatch(cli, cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "mine.conf")
    monkeypatch.setenv("SLURM_JOB_ID", "99")
    Path("study.yaml").write_text(
        "recipe: toy.yaml\nexecutor: {type: slurm, partition: cpu, account: lab, setup: [ml cuda]}"
    )
    flags = ["--partition", "gpu", "--gpus", 1, "--time", "1-02:00:30", "--jobs", 1]
    for each in ("memory=16G", "cpus=4", "qos=low", "constraint=a100", "sbatch={exclude: n7}"):
        flags += ["--executor-option", each]
    cluster("OUT_OF_MEMORY")
    # This machine has no GPU.
    result = cli("ablate", "study.yaml", *STUDY[2:], "device=cuda", "precision=auto", *flags)
    expected = {"partition": "gpu", "gpus-per-node": "1", "time": "1561", "array": "0-1%1"}
    expected |= {"mem": "16G", "cpus-per-task": "4", "qos": "low", "constraint": "a100"}
    expected |= {"account": "lab", "exclude": "n7"}
    assert {flag: submitted(flag)[0] for flag in expected} == expected
    assert "\nml cuda\n" in Path("scripts").read_text()
    assert Path("variables").read_text().split() == ["mine.conf"]

    reason = json.loads(result.stdout)["arms"][1]["reason"]
    assert result.exit_code == 1 and "7_1 ended as OUT_OF_MEMORY. Raise `memory`" in reason
    assert "Slurm job 1_1" in Path(reason.rpartition("See ")[2][:-1]).read_text()


def test_a_study_that_was_left_waits_for_its_jobs_and_submits_no_duplicate(
    cli, cluster, monkeypatch
):
    def ctrl_c(seconds):
        if Path("scripts").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", ctrl_c)
        left = cli(*STUDY, "--executor", "slurm")
    assert left.exit_code == 130 and f"scancel --name {submitted('job-name')[0]}" in left.stderr
    cluster("busy")
    assert "Socket timed out" in cli(*STUDY, "--executor", "slurm").stderr
    cluster("PENDING", "busy", "RUNNING", "CANCELLED")
    assert "2 job(s) are already in Slurm's queue" in cli(*STUDY, "--executor", "slurm").stderr
    assert len(submitted("job-name")) == 1 and not Path("states").read_text()


def test_jobs_that_lose_their_node_are_submitted_again_up_to_a_limit(quick, cluster):
    cluster("NODE_FAIL", "PREEMPTED", "TIMEOUT")
    executor = {"type": "slurm", "requeues": 2}
    study = plait.ablate(quick, STUDY[2], seeds=1, executor=executor, out="s")
    assert len(submitted("job-name")) == 3 and "TIMEOUT" in study.arms[0].reason


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(90, 90), ("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-0", 1440), ("2-1:30", 2970)],
)
def test_a_time_limit_reads_as_in_sbatch(quick, cluster, limit, minutes):
    plait.ablate(quick, STUDY[2], seeds=1, executor={"type": "slurm", "time": limit}, out="s")
    assert submitted("time") == [str(minutes)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--executor slurn", "--executor: executor.type: no executor is named 'slurn'. Did you"),
        ("--partition gpu", "--partition: executor.partition: the executor local has no option"),
        ("--executor slurm --time 2h", "--time: executor.time: expected minutes"),
        ("--executor slurm --executor-option cpu=2", "Did you mean 'cpus'?"),
        ("--executor-option threads", "Write KEY=VALUE"),
        ("--executor slurm --partition none", "invalid partition specified"),
    ],
)
def test_a_mistake_in_the_executors_flags_is_explained(cli, cluster, flags, message):
    Path("refuse").touch()
    result = cli(*STUDY, *flags.split())
    assert result.exit_code == 2 and message in result.stderr


def test_slurm_that_is_missing_is_explained_and_a_dry_run_needs_none(cli, quick, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert cli(*STUDY, "--executor", "slurm", "--dry-run").exit_code == 0
    assert "`sbatch`, which is not on the PATH" in cli(*STUDY, "--executor", "slurm").stderr


def test_slurm_refuses_a_registered_class(quick, cluster, registry):
    @plait.register
    class Mine(Listener, name="mine"):
        def on_event(self, event, folder): ...

    with pytest.raises(plait.PlaitError, match="--plugin"):
        plait.ablate(quick.override({"train.listeners": ["mine"]}), executor="slurm", out="s")
