"""Turns Ctrl-C and SIGTERM into a request to stop where it is safe to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.exit_code = 128 + number


class StopRequests:
    """While entered, the first signal waits for `check`. A second one stops at once."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._waiting = True
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if self._received is not None:
            raise Interrupted(self._received)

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
        if self._received is not None:
            raise KeyboardInterrupt  # perhaps in mid-update, so nothing may be saved
        self._received = number
        if not self._waiting:
            self.check()
