"""Runs a study's jobs in parallel, each in a fresh process, with a GPU each or sharing the cores.

A thread pool starts the processes and waits for them. A process pool would import the caller's
script again, and so would need a `__main__` guard in it.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue

import torch

from plait.analysis.study.jobs import Job
from plait.config.config import Config
from plait.loading import config_of
from plait.ops.allocator import keep_few_kernels, reuse_freed_memory
from plait.registry import plugins
from plait.registry.catalog import registry


def can_run_in_subprocess(job: Job) -> bool:
    """Return whether another process can import the job's parts. It cannot import a notebook's."""
    parts = [options.part for _, options in job.recipe.options.walk() if options.part]
    owners = map(registry().plugin_of, parts)
    return all(plugin.version != "local" or plugin.file for plugin in owners)


def run_parallel(jobs: list[Job], workers: int, logs: Path) -> Iterator[tuple[Job, str | None]]:
    """Yield each job as it ends, with its error message if it failed.

    If the caller stops early or dies, the running jobs save a checkpoint and exit.
    """
    logs.mkdir(exist_ok=True)
    plugin_files = [str(plugin.file) for plugin in registry().plugins if plugin.file]
    threads = max(1, torch.get_num_threads() // workers)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONUTF8": "1"}
    free_slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(workers):
        free_slots.put(slot)
    # Nothing is written to this pipe. Each job has it as its input, and stops when it closes.
    read_end, write_end = os.pipe()

    def run(job: Job, spec: Path) -> str | None:
        slot, log = free_slots.get(), logs / f"{job.path.name}.log"
        try:
            with log.open("wb") as output:
                status = subprocess.call(
                    [sys.executable, "-P", "-m", __name__, spec, str(slot)],
                    stdin=read_end,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,  # so that Ctrl-C reaches it only once, by the pipe
                )
        finally:
            free_slots.put(slot)
        return _error_in(log, status) if status else None

    with (
        tempfile.TemporaryDirectory() as specs,
        os.fdopen(read_end, "rb"),
        ThreadPoolExecutor(workers) as pool,
    ):
        try:
            futures: dict[Future[str | None], Job] = {}
            for job in jobs:
                fields = vars(job) | {"recipe": job.recipe.to_dict()}
                spec = Path(specs, f"{len(futures)}.json")
                spec.write_text(json.dumps([plugin_files, fields], default=str))
                futures[pool.submit(run, job, spec)] = job
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            os.close(write_end)


def _error_in(log: Path, status: int) -> str:
    _, found, message = log.read_text("utf-8", "replace").rpartition("error: ")
    return message.strip() if found else f"its process exited with status {status}; see {log}"


def _main(spec: str, slot: str) -> None:
    """Run one job, in the process that `run_parallel` started for it."""

    def stop_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal.raise_signal(signal.SIGTERM)

    reuse_freed_memory()
    keep_few_kernels()
    plugin_files, fields = json.loads(Path(spec).read_text())
    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    for file in plugin_files:
        registry().add(plugins.from_file(Path(file)))
    recipe = fields["recipe"]
    if recipe["device"] in ("auto", "cuda") and torch.cuda.is_available():
        recipe["device"] = f"cuda:{int(slot) % torch.cuda.device_count()}"
    fields |= {key: fields[key] and Path(fields[key]) for key in ("path", "weights_from")}
    if error := Job(**fields | {"recipe": Config.from_dict(recipe, "recipe", config_of)}).attempt():
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
