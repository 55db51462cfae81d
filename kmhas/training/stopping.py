"""When to save a run's state, and when to stop."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from kmhas.errors import Stopped
from kmhas.signals import list_signals, replace_default_handlers

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
LEAST_SECONDS_BETWEEN_SAVES = 120
WORK_PER_SAVE = 30  # train this many times as long as a save took, so saving costs under 5%


class SaveClock:
    def __init__(self, every_steps: int | None) -> None:
        self._every_steps = every_steps
        self._next = time.monotonic() + LEAST_SECONDS_BETWEEN_SAVES

    def due(self, step: int) -> bool:
        if self._every_steps:
            return step % self._every_steps == 0
        return time.monotonic() >= self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        now = time.monotonic()
        self._next = now + max(LEAST_SECONDS_BETWEEN_SAVES, WORK_PER_SAVE * (now - start))


def exit_on_stop_signals() -> AbstractContextManager[None]:
    """Raise `SystemExit` on a stop signal that would otherwise kill the process without cleanup."""
    return replace_default_handlers(STOP_SIGNALS, _exit_for_retry)


def _exit_for_retry(*_: object) -> NoReturn:
    sys.exit(Stopped().code)  # not `Stopped`, which means that all ranks have saved and stopped


class StopRequest:
    """Notes a signal, or the file that KMHAS_STOP_FILE names, for the loop to act on."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}
        self._file = os.environ.get("KMHAS_STOP_FILE")
        self._next_look = 0.0

    def __enter__(self) -> "StopRequest":
        for number in list_signals(STOP_SIGNALS):
            self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self._signal is None or number != signal.SIGTERM:  # a pre-emption sends both
            self._signal = number

    def __bool__(self) -> bool:
        if self._file and time.monotonic() >= self._next_look:  # shared file systems are slow
            self._next_look = time.monotonic() + 1
            if Path(self._file).exists():
                self._signal = self._signal or signal.SIGTERM
        return self._signal is not None

    def exit(self) -> NoReturn:
        """Call it once the state is saved. A launcher's handler acts first: submitit's requeues."""
        handler = self._handlers.get(self._signal or 0)
        if callable(handler) and handler not in (signal.default_int_handler, _exit_for_retry):
            handler(self._signal, None)
        raise Stopped(by_keyboard=self._signal == signal.SIGINT)
