"""Reading from a pipe without waiting for what has not come yet."""

import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Queue
from threading import Thread
from typing import Any

MOST_AHEAD = 4096
HEAD_SECONDS = 0.2  # for the lines that show a pipe's layout; its writer may be waiting for us


class Arriving[T](Iterator[T]):
    """Another thread takes the items from `source`, so it alone waits for them."""

    def __init__(self, source: Iterator[T]) -> None:
        self._queue: Queue[Any] = Queue(MOST_AHEAD)
        self._end: Exception | None = None
        Thread(target=self._take, args=[source], daemon=True).start()

    def _take(self, source: Iterator[T]) -> None:
        try:
            while True:
                self._queue.put(next(source))
        except Exception as end:  # StopIteration too
            self._queue.put(end)

    def __next__(self) -> T:
        return self._next(timeout=None)

    def _next(self, timeout: float | None) -> T:
        item = self._end or self._queue.get(timeout=timeout)
        if isinstance(item, Exception):
            self._end = item
            raise item
        return item

    def at_hand(self, most: int, patience: float = HEAD_SECONDS) -> list[T]:
        """The items that come within `patience` seconds."""
        items: list[T] = []
        deadline = time.monotonic() + patience
        with suppress(Exception):  # a pause; or the end, which the next call raises again
            while len(items) < most:
                items.append(self._next(max(deadline - time.monotonic(), 0)))
        return items

    def chunks(self) -> Iterator[list[T]]:
        return ([first, *self.at_hand(MOST_AHEAD, patience=0)] for first in self)
