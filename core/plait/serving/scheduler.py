"""Batches the inputs of concurrent requests, and runs the batches in turns on one thread.

Nothing waits for company: a batch is whatever has arrived while the model was busy. A batch is a
generator that yields after each token, so a long answer shares the model with later requests.
A task's `predict` cannot yield, so it is suspended between a search's steps or a text's windows.
"""

import asyncio
import logging
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor

from plait.components import Components
from plait.data.batching import BEFORE_BATCH
from plait.errors import PlaitError
from plait.interfaces import Batch, Scorer, State
from plait.messages import log
from plait.serving.responses import ApiError

BATCH_CHARACTERS = 16_384
"""The most that a batch's rows times its longest text may come to, unless it has one row."""
GENERATING_BATCHES = 2
"""No generation starts while this many batches' worth of rows hold a KV cache."""
TIME_SLICE = 0.1
"""The seconds that a batch which cannot yield may run before other requests get a turn."""
MAX_SUSPENDED = 3
"""How many such batches may be suspended at once."""


class Job(ABC):
    """One request's work. The model's thread sends it events, which its route awaits.

    Attributes:
        key: jobs with equal keys may share a batch.
        closed: whether it has failed, or its client has gone.
    """

    key: Hashable
    generates = False
    """Whether its batches last for many turns."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """`sizes` has the length in characters of each row's text."""
        self.sizes, self.closed = sizes, False
        self.started = self.finished = 0
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[Any] = asyncio.Queue()

    @abstractmethod
    def compute(self, run: Components, rows: list["Row"]) -> Iterator[None]:
        """Finish rows of jobs that have this one's key. Yield whenever others may take a turn."""

    @abstractmethod
    def param(self, index: int) -> str:
        """Return the field of the request that a row came from."""

    def send(self, event: object) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def receive(self) -> Any:
        """Return the next event, or raise it if it is an error."""
        if isinstance(event := await self._events.get(), ApiError):
            raise event
        return event

    def close(self) -> None:
        self.closed = True


@dataclass
class Row:
    """One input of a job."""

    job: Job
    index: int
    done: bool = False

    @property
    def wanted(self) -> bool:
        return not (self.done or self.job.closed)

    def finish(self) -> None:
        self.done = True
        self.job.finished += 1

    def fail(self, error: BaseException) -> None:
        """End the row's request. A PlaitError is about its input, and any other is our fault."""
        self.job.close()
        if isinstance(error, PlaitError):
            error = ApiError(400, "invalid_input", str(error), param=self.job.param(self.index))
        elif not isinstance(error, ApiError):
            kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            # The error's message is left out, since it may quote the input.
            log.error("A request failed with %s:\n%s", kind, frames.rstrip())
            error = ApiError(500, "model_error", f"the model failed with {kind}.")
        self.job.send(error)


class _Batch:
    def __init__(self, run: Components, rows: list[Row]) -> None:
        self.rows, self.deadline = rows, 0.0
        self.steps = rows[0].job.compute(run, rows)

    @property
    def wanted(self) -> list[Row]:
        return [row for row in self.rows if row.wanted]


class _Abandoned(BaseException):
    """Unwinds a batch whose clients have all gone."""


class Scheduler:
    """Owns the thread that runs the model. It starts with the first job."""

    def __init__(self, run: Components, batch_size: int) -> None:
        self.run, self.batch_size = run, batch_size
        self._pausing_run = cast("Components", _PausingRun(run, self._pause))
        self._changed = threading.Condition()  # guards the next three
        self._waiting: list[Job] = []
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._ready: deque[_Batch] = deque()
        self._active: list[_Batch] = []  # the running batch, after any that it has suspended

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="plait-model", daemon=True)
                self._thread.start()
            self._changed.notify()

    def stop(self) -> None:
        """Finish the jobs that are still wanted, and end the thread."""
        with self._changed:
            thread, self._stopping = self._thread, True
            self._changed.notify()
        if thread is not None:
            thread.join()
        self._thread, self._stopping = None, False

    def _work(self) -> None:
        thread = threading.get_ident()

        def is_not_our_notice(record: logging.LogRecord) -> bool:
            """A task's notices quote its inputs. Their facts are in the records."""
            return record.thread != thread or record.levelno > logging.WARNING

        log.addFilter(is_not_our_notice)
        BEFORE_BATCH.set(self._pause_long_input)
        # Entering this reads every weight, which takes half as long as a short prediction.
        with self.run.inference():
            while self._wait_for_work():
                self._turn()
        log.removeFilter(is_not_our_notice)

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ready or self._stopping)
            return bool(self._waiting or self._ready)

    def _turn(self) -> None:
        """Start the new batches, and advance every batch by a step."""
        with self._changed:
            self._start_batches()
        for _ in range(len(self._ready)):
            if self._ready:  # a turn within this one may have finished the rest
                self._advance(self._ready.popleft())

    def _start_batches(self) -> None:
        """Make one batch for each key. A job is in one batch at a time, however large it is."""
        groups: dict[Hashable, list[Job]] = {}
        for job in self._waiting:
            if not job.closed and job.started == job.finished:
                groups.setdefault(job.key, []).append(job)
        for jobs in groups.values():
            if not (jobs[0].generates and self._generating_is_full()):
                self._ready.append(_Batch(self._pausing_run, self._take_rows(jobs)))
        waiting = [job for job in self._waiting if not job.closed and job.started < len(job.sizes)]
        self._waiting = sorted(waiting, key=lambda job: job.started > job.finished)

    def _generating_is_full(self) -> bool:
        rows = (row for batch in (*self._ready, *self._active) for row in batch.wanted)
        return sum(row.job.generates for row in rows) >= GENERATING_BATCHES * self.batch_size

    def _take_rows(self, jobs: list[Job]) -> list[Row]:
        """Take a row from each job in rotation, until the batch is full."""
        rows: list[Row] = []
        rotation, longest = deque(jobs), 0
        while rotation and len(rows) < self.batch_size:
            job = rotation.popleft()
            width = max(longest, job.sizes[job.started])
            if not rows or width * (len(rows) + 1) <= BATCH_CHARACTERS:
                rows.append(Row(job, job.started))
                job.started, longest = job.started + 1, width
                if job.started < len(job.sizes):
                    rotation.append(job)
        return rows

    def _advance(self, batch: _Batch) -> None:
        if not batch.wanted:
            return
        batch.deadline = time.monotonic() + TIME_SLICE
        self._active.append(batch)
        try:
            next(batch.steps)
            self._ready.append(batch)
        except (StopIteration, _Abandoned):
            pass
        except BaseException as error:  # even a plugin's SystemExit must not end this thread
            self._isolate(batch, error)
        finally:
            self._active.pop()

    def _isolate(self, batch: _Batch, error: BaseException) -> None:
        """Run a failed batch again in halves, so that only the row at fault fails."""
        if len(batch.rows) == 1:
            return batch.rows[0].fail(error)
        rows = batch.wanted
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        self._ready.extend(_Batch(self._pausing_run, half) for half in halves if half)

    def _pause_long_input(self) -> None:
        """Pause only an input that is a batch by itself, so that no short one waits under it."""
        first = self._active[-1].rows[0]
        if 2 * first.job.sizes[first.index] > BATCH_CHARACTERS:
            self._pause()

    def _pause(self) -> None:
        """Between a batch's steps, end it if nobody waits for it, or let others run."""
        batch, now = self._active[-1], time.monotonic()
        if not batch.wanted:
            raise _Abandoned
        if now > batch.deadline and len(self._active) <= MAX_SUSPENDED:
            self._turn()
            while self._ready and time.monotonic() < now + TIME_SLICE:
                self._turn()
            # The batch then gets as long as the others took, so that it cannot starve either.
            batch.deadline = time.monotonic() + max(TIME_SLICE, time.monotonic() - now)


class _PausingRun:
    """A run whose scorer calls `pause` before each step, whichever task and search use it."""

    def __init__(self, run: Components, pause: Callable[[], None]) -> None:
        self._run, self._pause = run, pause

    def scorer(self) -> Scorer:
        return _PausingScorer(self._run.scorer(), self._pause)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)


class _PausingScorer(Scorer):
    def __init__(self, scorer: Scorer, pause: Callable[[], None]) -> None:
        self._scorer, self._pause = scorer, pause

    def start(self, batch: Batch) -> State:
        return self._scorer.start(batch)

    def step(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        self._pause()
        return self._scorer.step(tokens, mask, state)

    def logits(self, tokens: Tensor, mask: Tensor, state: State) -> Tensor:
        self._pause()
        return self._scorer.logits(tokens, mask, state)

    def score(self, lines: Sequence[Sequence[int]], *, apart: bool = False) -> list[Tensor]:
        return self._scorer.score(lines, apart=apart)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scorer, name)
