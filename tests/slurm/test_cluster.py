"""Studies on a real Slurm cluster of one machine. Run them as root, with `make test-slurm`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slurm

SCRIPT = Path(__file__).with_name("cluster.sh")

# At step 30 this holds a job up until it is signalled, so that the test cannot come too late.
PLUGIN = """
import os, signal, time
from pathlib import Path
from plait.interfaces import Listener

class Pause(Listener, name="pause"):
    def on_event(self, event, folder):
        if event.name == "train" and event.step == 30 and "SLURM_JOB_ID" in os.environ:
            stop, signalled = signal.getsignal(signal.SIGTERM), []
            signal.signal(signal.SIGTERM, lambda *args: (signalled.append(1), stop(*args)))
            Path(f"paused-{folder.name}").write_text(os.environ["SLURM_JOB_ID"])
            while not (signalled or Path("go").exists()):
                time.sleep(0.1)
"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    # A socket's path must be short, and pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        subprocess.run([SCRIPT, "start", folder], check=True)
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            yield
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture
def study(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"train.steps": 60, "train.log_every": 10, "precision": "auto"}
    Path("toy.yaml").write_text(recipe.override(settings).to_yaml())
    Path("pause.py").write_text(PLUGIN)
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "plait", "ablate", "toy.yaml", "train.listeners=[pause]"]
        command += ["--metric", "loss", "--plugin", "pause.py", "--json", *arguments]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def wait_until(condition):
    deadline = time.monotonic() + 400
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def paused():
    return [number for file in Path().glob("paused-*") if (number := file.read_text())]


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def scores(process):
    arms = json.loads(process.communicate()[0])["arms"]
    assert process.returncode == 0
    return [(arm["mean"], arm.get("tuned")) for arm in arms]


def logs():
    return "".join(file.read_text() for file in Path("slurm/logs").rglob("*.log"))


def test_a_study_completes_across_a_requeued_job_with_the_local_scores(study):
    arguments = ["model.decoder.type=transformer,gru", "--seeds", "2"]
    on_slurm = [*arguments, "--executor", "slurm", "--partition", "main", "--out", "slurm"]
    first = study(*on_slurm)
    wait_until(paused)
    first.kill()
    second = study(*on_slurm)

    # A job in the other partition takes the whole node, so Slurm pre-empts and requeues ours.
    cores = output("sinfo", "--noheader", "--partition=main", "--format=%c").strip()
    output("srun", "--partition=urgent", f"--cpus-per-task={cores}", "touch", "go")

    assert scores(second) == scores(study(*arguments, "--out", "local"))
    assert "Saved at step 30" in logs() and "from step 30" in logs()
    assert logs().count("Slurm job") == len(list(Path("slurm/logs").rglob("*.log")))
    assert not output("squeue", "--noheader")


def test_a_job_that_reaches_its_time_limit_saves_and_requeues_itself(study):
    arguments = ["train.optimizer.lr=0.01,1e-2", "--seeds", "1"]  # which are the same run
    on_slurm = study(*arguments, "--executor", "slurm", "--time", "2", "--out", "slurm")
    [number] = wait_until(paused)
    assert scores(on_slurm) == scores(study(*arguments, "--out", "local"))
    assert "from step 30" in logs()
    assert "Restarts=1" in output("scontrol", "show", "job", number)
