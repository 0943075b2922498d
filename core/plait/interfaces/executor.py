"""The interface of executors, which run a study's jobs on this machine or elsewhere."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from plait.registry.options import option
from plait.registry.part import Part


@dataclass(frozen=True)
class Resources:
    """What one job needs. The figures are estimates from the size of its model and its batches.

    Attributes:
        threads: the CPU threads that it can keep busy. It is 1 for a small model.
        memory: its peak memory on a CPU, in bytes.
        device: the recipe's `device`.
        processes: the recipe's `train.processes`. Each needs a GPU or a core.
        seconds: its duration on one core, to within an order of magnitude.
    """

    threads: int = 1
    memory: int = 2**30
    device: str = "auto"
    processes: int = 1
    seconds: float = 3600.0


@dataclass(frozen=True)
class Submission:
    """One job of a study. It records its own scores or error, and resumes if it is run again.

    On SIGTERM it saves a checkpoint and stops.

    Attributes:
        name: the name of its run folder.
        log: the file that it writes its output to. It is the same whenever the study is run, so an
            executor can keep notes on the job beside it, under another suffix.
        command: runs it, on any machine that has this Python and the study's files. It takes the
            threads that it needs, up to the number that torch finds there.
        function: runs it with that many threads. It can be pickled, and needs a process to itself.
        run_here: runs it in the study's own process, with that many threads.
        portable: whether another process can run it. A class from `plait.register` prevents that.
    """

    name: str
    log: Path
    resources: Resources
    command: tuple[str, ...]
    function: Callable[[int], None]
    run_here: Callable[[int], None]
    portable: bool


class Executor(Part, kind="executor"):
    """Runs a study's jobs. `limit` is the study's `jobs`: the most to run at once, if it is set."""

    default_name = "local"
    is_local: ClassVar[bool] = False
    """Whether jobs run on this machine. Only then is it given jobs that are not `portable`."""

    class Options(Part.Options):
        dumps_as_name = True

        threads: int | None = option(
            None, "CPU threads for each job. If not set: 1, or more for a large model.", ge=1
        )

    options: Options

    def __init__(self, options: Options, limit: int | None = None) -> None:
        super().__init__(options)
        self.limit = limit

    @abstractmethod
    def run(self, jobs: Sequence[Submission]) -> Iterator[tuple[Submission, str | None]]:
        """Run the jobs in any order, and yield each once it has ended.

        With it, yield what went wrong with its process, such as "it was killed", or else None. A
        study calls this once for each round of jobs.
        """

    def parallelism(self, jobs: Sequence[Resources]) -> int:
        """Return how many of these jobs would run at once, for the estimate of a dry run."""
        return min(len(jobs), self.limit or 1)

    def start(self, warm_up: Callable[[], None]) -> None:
        """Start any workers, without waiting. `warm_up` imports what their jobs will need."""

    def close(self) -> None:
        """Release what `start` and `run` acquired. It is called however the study ends."""
