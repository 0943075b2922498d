"""Runs a study's jobs through its executor, and reports how each ended."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from plait.analysis.study import precision, worker
from plait.analysis.study.jobs import Diverged, Job
from plait.analysis.study.worker import Outcome
from plait.components import Components
from plait.config import merging, validation
from plait.config.nodes import Node, Origin
from plait.data.cache import digest
from plait.errors import PlaitError
from plait.interfaces import Executor, Options, Resources, Submission, option
from plait.messages import notice
from plait.registry.options import slots
from plait.terminal import console

LOGS_FOLDER = "logs"
SECONDS_BETWEEN_REPORTS = 30
SECONDS_FOR_FILES = 60
"""How long a network file system may take to show what another machine wrote."""


class _Choice(Options):
    executor: Executor.Options = option("local", "Where the jobs run.")


def choose_executor(
    stated: Executor.Options | None, given: str | Mapping[str, object] | None
) -> Executor.Options:
    """Return a study file's executor as edited by `given`. Another `type` replaces it."""
    origin = Origin("ablate", str(Path.cwd()))
    base, edits = Node.of(stated or {}, origin), Node.of(given or {}, origin)
    if isinstance(edits.value, str):
        edits = Node({"type": edits}, origin)
    merged = merging.merge(base, edits, slots(_Choice)["executor"])
    return validation.validate(_Choice, Node({"executor": merged}, origin)).executor


class JobRunner:
    """Runs rounds of jobs whose folders are under `folder`, at most `jobs` at once.

    Entering it starts any workers, which then stay warm from round to round.
    """

    def __init__(self, folder: Path, options: Executor.Options, jobs: int | None = None) -> None:
        if jobs is not None and (type(jobs) is not int or jobs < 1):
            raise PlaitError(f"`jobs` must be a whole number from 1, or None, and not {jobs!r}.")
        self.folder, self.executor = folder, Executor.build(options, jobs)
        self._logs = folder.absolute() / LOGS_FOLDER
        self._requests = self._logs / "jobs"  # where other machines can read them
        self._precision_file = None if self.executor.is_local else self._requests / "precision"
        self._cleanup = ExitStack()
        self._notices: set[str] = set()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            if self.executor.is_local:
                self._requests = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            cleanup.callback(self.executor.close)
            self.executor.start(worker.warm_up)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if self._precision_file and error is None:  # the runs' manifests now have it
            self._precision_file.unlink(missing_ok=True)

    def common_precision(self, runs: Iterable[tuple[Components, Path]]) -> str | None:
        """Return the `precision` for the jobs of these runs, on the executor's hardware."""
        return precision.common_precision(runs, here=self.executor.is_local)

    def parallelism(self, jobs: Iterable[Job]) -> int:
        """Return how many of these jobs would run at once."""
        portable = [self._resources(job) for job in jobs if worker.is_portable(job)]
        return max(1, self.executor.parallelism(portable)) if portable else 1

    def run(self, jobs: Iterable[Job]) -> dict[Job, str | None]:
        """Run what is not done, and return each job's error. A `Diverged` one is no accident."""
        jobs = list(jobs)
        errors: dict[Path, str | None] = {job.path: job.stored_error() for job in jobs}
        missing = {job.path: job for job in jobs if not (errors[job.path] or job.is_done())}
        count = 0
        for copies in (False, True):  # jobs that copy weights wait for those that train
            group = [job for job in missing.values() if bool(job.weights_from) == copies]
            for job, error in self._run_group(group, errors):
                errors[job.path], count = error, count + 1
                state = f"failed: {error}" if error else "is done"
                console().print(f"[{count}/{len(missing)}] {job.path.name} {state}", style="bold")
        return {job: errors[job.path] for job in jobs}

    def _run_group(
        self, jobs: list[Job], errors: Mapping[Path, str | None], *, again: bool = False
    ) -> Iterator[tuple[Job, str | None]]:
        submitted: dict[Submission, Job] = {}
        ran_here: dict[Job, str | None] = {}
        for job in jobs:
            source_failed = job.weights_from and errors.get(job.weights_from)
            if source_failed and not job.path.exists():
                yield job, source_failed
            else:
                submitted[self._submission(job, ran_here)] = job
        if not submitted:
            return
        unfinished = dict(submitted)
        with _reporting_progress(list(submitted)):
            for submission, problem in self.executor.run(list(submitted)):
                job = submitted[submission]
                error = ran_here[job] if job in ran_here else self._error(job, problem)
                # An executor may have found it running, with what an earlier command asked of it.
                if error or job in ran_here or job.is_done():
                    del unfinished[submission]
                    yield job, error
        if not again:
            yield from self._run_group(list(unfinished.values()), errors, again=True)
            return
        for submission, job in unfinished.items():
            yield job, f"it ended without writing its scores. See {submission.log}."

    def _submission(self, job: Job, ran_here: dict[Job, str | None]) -> Submission:
        def run_here(threads: int) -> None:
            ran_here[job] = job.attempt(threads)

        request, resources = self._request_file(job), self._resources(job)
        if portable := worker.is_portable(job):
            sent = replace(job, resources=resources)
            worker.write_request(sent, request, self._log(job), self._precision_file)
        elif not self.executor.is_local:
            raise PlaitError(
                f"the executor {self.executor.name} runs jobs in other processes, which cannot "
                "import a class from plait.register. Put it in a file that you give to --plugin, "
                "or in a package."
            )
        command = (sys.executable, "-P", "-m", worker.__name__, str(request))
        function = partial(worker.main, request)
        return Submission(
            job.path.name, self._log(job), resources, command, function, run_here, portable
        )

    def _error(self, job: Job, problem: str | None) -> str | None:
        """Return the error of a job that ran in another process, and pass on its notices."""
        late = not (problem or self.executor.is_local)
        deadline = time.monotonic() + SECONDS_FOR_FILES * late
        request = self._request_file(job)
        while not (outcome := Outcome.read(request)) and time.monotonic() < deadline:
            if job.is_done():
                break
            time.sleep(1)
        see_log = f"See {self.folder / LOGS_FOLDER / self._log(job).relative_to(self._logs)}."
        if outcome is None:
            return None if job.is_done() else f"{problem or 'it left no result'}. {see_log}"
        for message in outcome.notices:
            if message not in self._notices:
                self._notices.add(message)
                notice(message)
        if outcome.diverged:
            return Diverged(outcome.error)
        return outcome.error and f"{outcome.error.rstrip('.')}. {see_log}"

    def _resources(self, job: Job) -> Resources:
        return replace(
            job.resources, threads=self.executor.options.threads or job.resources.threads
        )

    def _log(self, job: Job) -> Path:
        """Return logs/NAME.log for runs/NAME, and logs/FOLDER/NAME.log for FOLDER/runs/NAME."""
        inside = job.path.absolute().relative_to(self._logs.parent).parts[:-1]
        folders = inside[:-1] if inside[-1:] == ("runs",) else inside
        return self._logs.joinpath(*folders, f"{job.path.name}.log")

    def _request_file(self, job: Job) -> Path:
        return self._requests / f"{digest(self._log(job).relative_to(self._logs))}.json"


@contextmanager
def _reporting_progress(jobs: list[Submission]) -> Iterator[None]:
    """At intervals, print the last line of each job's log, if the log has grown."""

    def size(job: Submission) -> int:
        return job.log.stat().st_size if job.log.exists() else 0

    def report() -> None:
        while not stop.wait(SECONDS_BETWEEN_REPORTS):
            for job in jobs:
                with suppress(OSError, IndexError):
                    if (now := size(job)) > sizes[job]:
                        sizes[job] = now
                        with job.log.open("rb") as file:
                            file.seek(-min(now, 1000), os.SEEK_END)
                            line = file.read().decode(errors="replace").strip().splitlines()[-1]
                        console().print(f"{job.name}: {line}")

    stop, sizes = threading.Event(), {job: size(job) for job in jobs}
    (thread := threading.Thread(target=report, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
