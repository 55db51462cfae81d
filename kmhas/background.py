"""Work on other threads, which an error or Ctrl-C in the caller cancels."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager

_thread_state = threading.local()


@contextmanager
def run_in_background[T](function: Callable[[], T]) -> Iterator[Future[T]]:
    """Yield the future of `function`. On exit, cancel it and wait for its thread."""
    with _create_executor(thread_count=1) as executor:
        yield executor.submit(function)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> list[R]:
    """Return `[function(item) for item in items]`. `function` should release the GIL."""

    def run_item(item: T) -> R:
        raise_if_cancelled()
        return function(item)

    with _create_executor(thread_count) as executor:
        return list(executor.map(run_item, items))


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if this thread's work has been cancelled. Long loops call it."""
    if any(event.is_set() for event in _get_cancel_events()):
        raise CancelledError


def _get_cancel_events() -> list[threading.Event]:
    """Return the events of this thread's executor and of the executors that enclose it."""
    return getattr(_thread_state, "cancel_events", [])


@contextmanager
def _create_executor(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    cancel_events = [*_get_cancel_events(), threading.Event()]

    def initialize_thread() -> None:
        _thread_state.cancel_events = cancel_events

    with ThreadPoolExecutor(thread_count, initializer=initialize_thread) as executor:
        try:
            yield executor
        finally:
            cancel_events[-1].set()
