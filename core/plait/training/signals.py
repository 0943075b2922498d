"""Turns Ctrl-C, and the signals that end a job, into a request to stop where it is safe to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
SIGNALS = tuple(signal.Signals[name] for name in _NAMES if hasattr(signal, name))
"""A closed terminal sends SIGHUP, and schedulers send the last three ahead of a time limit."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.exit_code = number, 128 + number


class StopRequests:
    """While entered, the first signal waits for `check`. A Ctrl-C after it stops at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._signalled = False
        self._waiting = True
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                # Under nohup, or with a handler of the caller's, the others do not end the process.
                always = number in (signal.SIGINT, signal.SIGTERM)
                if always or signal.getsignal(number) == signal.SIG_DFL:
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def request(self, number: int) -> None:
        """On behalf of another process, which got this signal."""
        self.received = self.received or number

    def check(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that changes nothing, and so need not be waited for."""
        self._waiting = False
        try:
            self.check()
            yield
        finally:
            self._waiting = True

    def _handle(self, number: int, _: object) -> None:
        # A scheduler and torchrun may each send a SIGTERM, so only a person is taken to insist.
        if self._signalled and number == signal.SIGINT:
            raise KeyboardInterrupt  # perhaps in mid-update, so nothing may be saved
        self._signalled, self.received = True, number
        if not self._waiting:
            self.check()
