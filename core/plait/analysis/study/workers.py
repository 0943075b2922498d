"""Runs jobs side by side, each in a process of its own: one a GPU, or sharing the cores."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from plait.analysis.study.jobs import Job
from plait.config.config import Config
from plait.loading import config_of
from plait.ops.allocator import keep_few_kernels, reuse_freed_memory
from plait.registry import plugins
from plait.registry.catalog import registry


def can_send(job: Job) -> bool:
    """Another process can import a package or a file, but not a class from a notebook."""
    parts = [options.part for _, options in job.recipe.options.walk() if options.part]
    owners = map(registry().plugin_of, parts)
    return all(plugin.version != "local" or plugin.file for plugin in owners)


def run_all(jobs: list[Job], count: int, logs: Path) -> Iterator[tuple[Job, str | None]]:
    """Yield each job as it ends, with the reason if it failed."""
    logs.mkdir(exist_ok=True)
    waiting = list(jobs)
    running: dict[int, _Worker] = {}
    try:
        while waiting or running:
            for slot in range(count):
                if waiting and slot not in running:
                    running[slot] = _Worker(waiting.pop(0), slot, count, logs)
            time.sleep(0.1)
            for slot in [slot for slot, each in running.items() if each.process.poll() is not None]:
                worker = running.pop(slot)
                yield worker.job, worker.finish()
    finally:
        for worker in running.values():
            worker.finish()


class _Worker:
    def __init__(self, job: Job, slot: int, count: int, logs: Path) -> None:
        self.job, self.log = job, logs / f"{job.path.name}.log"
        recipe = job.recipe.to_dict()
        if recipe["device"] in ("auto", "cuda") and torch.cuda.is_available():
            recipe["device"] = f"cuda:{slot % torch.cuda.device_count()}"
        files = [str(plugin.file) for plugin in registry().plugins if plugin.file]
        order = [files, vars(job) | {"recipe": recipe}]
        threads = str(max(1, torch.get_num_threads() // count))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": threads, "PYTHONUTF8": "1"},
                start_new_session=True,  # Ctrl-C reaches it once, as the end of its input
                bufsize=0,
            )
        assert self.process.stdin is not None
        self.process.stdin.write(json.dumps(order, default=str).encode() + b"\n")

    def finish(self) -> str | None:
        """Ask it to save and stop, if it still runs. Returns the reason if it failed."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        if (code := self.process.wait()) == 0:
            return None
        _, said, reason = self.log.read_text("utf-8", "replace").rpartition("error: ")
        return reason.strip() if said else f"its process ended with status {code}; see {self.log}"


def _work() -> None:
    reuse_freed_memory()
    keep_few_kernels()
    files, order = json.loads(sys.stdin.readline())

    def stop_with_the_study() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the study ends, however it does
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_the_study, daemon=True).start()
    for file in files:
        registry().add(plugins.from_file(Path(file)))
    order |= {key: order[key] and Path(order[key]) for key in ("path", "lender")}
    if reason := Job(
        **order | {"recipe": Config.from_dict(order["recipe"], "recipe", config_of)}
    ).attempt():
        sys.exit(f"error: {reason}")


if __name__ == "__main__":
    _work()
