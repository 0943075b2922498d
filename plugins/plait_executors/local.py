"""The executor that fills this machine."""

from collections.abc import Iterator, Sequence

from plait.interfaces import Executor, Submission


class Local(Executor, name="local"):
    """Runs jobs on this machine: one on each GPU, or on each core, within its memory."""

    is_local = True

    def run(self, jobs: Sequence[Submission]) -> Iterator[tuple[Submission, str | None]]:
        for job in jobs:
            job.run_here(job.resources.threads)
            yield job, None
