"""Progress as a bar on a terminal or in a notebook, and as plain log lines anywhere else."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

from tqdm import tqdm

from kmhas.errors import printable

log = logging.getLogger(__name__)

SECONDS_BEFORE_A_BAR, SECONDS_BETWEEN_LINES = 0.5, 30
ROWS_A_CHUNK = 4096  # enough that sorting by length leaves next to no padding


class _LogLines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self.n > self.initial and msg is None:
            log.info("%s", self)


def shows_bars() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(sys.stderr) if shows_bars() else nullcontext():
            print(printable(record.getMessage()), file=sys.stderr, flush=True)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show kmhas's log meanwhile, unless the caller has set its level or handlers."""
    logger = logging.getLogger("kmhas")
    before = logger.level, logger.handlers, logger.propagate
    logger.setLevel(logger.level or logging.INFO)
    if not logger.handlers:
        logger.handlers, logger.propagate = [_AboveTheBar()], False
    try:
        yield
    finally:
        level, logger.handlers, logger.propagate = before
        logger.setLevel(level)


def progress_bar(description: str, unit: str, **options: Any) -> tqdm:
    if not log.isEnabledFor(logging.INFO):  # as in every process but the main one
        return tqdm(disable=True)
    if shows_bars():
        return tqdm(desc=description, unit=unit, leave=False, delay=SECONDS_BEFORE_A_BAR, **options)
    return _LogLines(
        desc=description,
        unit=unit,
        ncols=0,
        leave=False,
        miniters=1,
        mininterval=SECONDS_BETWEEN_LINES,
        **options,
    )


def in_chunks[T](
    rows: Iterable[T], description: str, total: int | None = None
) -> Iterator[list[T]]:
    """`rows` a few thousand at a time, with progress shown as each chunk is done."""
    remaining = iter(rows)
    with progress_bar(description, "row", total=total) as bar:
        while chunk := list(islice(remaining, ROWS_A_CHUNK)):
            yield chunk
            bar.update(len(chunk))
