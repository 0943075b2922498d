"""Studies with `jobs` above 1, run from a script as users run them."""

import os
import signal
import subprocess
import sys
import time

import pytest

from plait.errors import PlaitError
from plait.run_folder import locked

# The script has no `__main__` guard, and each run would train for hours.
SCRIPT = """
import plait
plait.ablate("toy.yaml", {"model.dim": [8, 16, 32]}, tune=False, seeds=1, jobs=2, out="study")
"""


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "kill"])
def test_parallel_jobs_save_a_checkpoint_and_leave_no_orphan(recipe, tmp_path, stop):
    endless = {"train.steps": 10**6, "train.validate_every": 10**6, "train.log_every": 1}
    (tmp_path / "toy.yaml").write_text(recipe.override(endless).to_yaml())
    (tmp_path / "script.py").write_text(SCRIPT)
    folder = tmp_path / "study"

    def started():
        return [file for file in folder.glob("runs/*/metrics.jsonl") if file.stat().st_size]

    def is_unlocked(run):
        try:
            with locked(run):
                return True
        except PlaitError:
            return False

    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as study:
        try:
            wait_until(lambda: len(started()) == 2 or study.poll() is not None)
        finally:
            os.killpg(study.pid, stop)
    runs = [file.parent for file in started()]
    if stop == signal.SIGKILL:
        wait_until(lambda: all(map(is_unlocked, runs)))
    assert len(runs) == 2 and all(map(is_unlocked, runs))
    assert all(list(run.glob("checkpoints/*")) for run in runs)
    assert {log.stem for log in folder.glob("logs/*.log")} == {run.name for run in runs}
