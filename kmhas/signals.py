"""Temporary signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def list_signals(names: Iterable[str]) -> list[int]:
    """Return the numbers of the signals that this platform has and that this thread can handle."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def replace_default_handlers(
    names: Iterable[str], handler: Callable[[int, object], object]
) -> Iterator[None]:
    """Within the block, call `handler` for those of the signals that have no handler yet."""
    numbers = [n for n in list_signals(names) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
