"""Runs a study's jobs through its executor, and reports how each ended."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from plait.analysis.study import precision, workers
from plait.analysis.study.jobs import Job
from plait.components import Components
from plait.config import merging, validation
from plait.config.nodes import Node, Origin
from plait.interfaces import Executor, Options, option
from plait.registry.options import slots
from plait.terminal import console

LOGS_FOLDER = "logs"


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
    """Runs rounds of jobs whose folders are under `folder`. Entering it starts any workers."""

    def __init__(self, folder: Path, options: Executor.Options, jobs: int | None = None) -> None:
        self.folder, self.limit = folder, jobs or 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def common_precision(self, runs: Iterable[tuple[Components, Path]]) -> str | None:
        """Return the `precision` for the jobs of these runs, on the executor's hardware."""
        return precision.common_precision(runs)

    def parallelism(self, jobs: Iterable[Job]) -> int:
        """Return how many of these jobs would run at once."""
        return self.limit

    def run(self, jobs: Iterable[Job]) -> dict[Job, str | None]:
        """Run what is not done, and return each job's error. A `Diverged` one is no accident."""
        errors: dict[Job, str | None] = dict.fromkeys(jobs)
        missing = [job for job in errors if not job.is_done()]
        by_path: dict[Path, str | None] = {}
        for copies in (False, True):
            group = [job for job in missing if bool(job.weights_from) == copies]
            ended = ((job, job.attempt()) for job in group)
            if self.limit > 1 and all(map(workers.can_run_in_subprocess, group)):
                ended = workers.run_parallel(group, self.limit, self.folder / LOGS_FOLDER)
            for job, own in ended:
                errors[job] = by_path[job.path] = own and (by_path.get(job.trained_in) or own)
                state = f"failed: {errors[job]}" if own else "is done"
                line = f"[{len(by_path)}/{len(missing)}] {job.path.name} {state}"
                console().print(line, style="bold")
        return errors
