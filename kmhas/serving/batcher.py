"""Sharing one model among requests. One thread runs it, so its forward passes take turns.

Small requests that wait together are one batch. Each large one has a thread of its own, and hands
over its passages a slice at a time, so small ones go between them.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import numpy as np

from kmhas.decision.scanning import Scanner

# What is asked about each text. Requests that ask the same are answered in one call.
type Question[T] = Callable[[list[str], Scanner], list[T]]

MOST_REQUESTS = 256  # accepted and not yet answered
# In characters, with a few more for each text's special tokens.
LARGEST_SMALL, LARGEST_BATCH, LARGEST_SLICE, TEXT_COST = 600, 4000, 400, 4


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    question: Question[Any]
    answer: asyncio.Future[list[Any]]


class Batcher:
    def __init__(self, scanner: Callable[[], Scanner], model_thread: Executor) -> None:
        self._scanner, self._model, self._turns = scanner, model_thread, ThreadPoolExecutor(1)
        self._large = ThreadPoolExecutor(MOST_REQUESTS)
        self._preparing = Lock()
        self._waiting: deque[_Job] = deque()

    def submit[T](self, texts: list[str], question: Question[T]) -> asyncio.Future[list[T]]:
        """Cancelling the future ends the work that has not begun."""
        job = _Job(texts, question, asyncio.get_running_loop().create_future())
        if _cost(texts) > LARGEST_SMALL:
            self._large.submit(self._answer_large, job)
        else:
            self._waiting.append(job)
            self._model.submit(self._answer_waiting, job)
        return job.answer

    def _answer_waiting(self, first: _Job) -> None:
        if not self._waiting or self._waiting[0] is not first:  # an earlier batch took it
            return
        jobs, room = [], LARGEST_BATCH
        while self._waiting and room > 0:
            if not (job := self._waiting.popleft()).answer.cancelled():
                jobs.append(job)
                room -= _cost(job.texts)
        if jobs:
            _answer(jobs, self._scanner())

    def _answer_large(self, job: _Job) -> None:
        scanner = self._scanner()

        def run(passages: list[str]) -> np.ndarray:
            if job.answer.cancelled():
                raise CancelledError
            return self._model.submit(scanner.model, passages).result()

        def in_turns(passages: list[str]) -> np.ndarray:
            # `_turns` is first come, first served, and keeps one slice in the model's queue.
            self._preparing.release()
            try:
                return np.concat(
                    [self._turns.submit(run, own).result() for own in _sliced(passages)]
                )
            finally:
                self._preparing.acquire()

        # Cutting a long text holds the GIL, so only one large request does that at a time.
        with self._preparing:
            if not job.answer.cancelled():
                _answer([job], replace(scanner, model=in_turns))


def _cost(texts: list[str]) -> int:
    return sum(map(len, texts)) + TEXT_COST * len(texts)


def _sliced(passages: list[str]) -> Iterator[list[str]]:
    part: list[str] = []
    for passage in passages:
        if _cost(part) >= LARGEST_SLICE:
            yield part
            part = []
        part.append(passage)
    yield part


def _answer(jobs: list[_Job], scanner: Scanner) -> None:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.question].append(job)
    for question, group in groups.items():
        try:
            answers: Any = question([text for job in group for text in job.texts], scanner)
        except Exception as error:
            if len(group) > 1:  # so that only the request at fault fails
                for job in group:
                    _answer([job], scanner)
                continue
            answers = error
        group[0].answer.get_loop().call_soon_threadsafe(_deliver, group, answers)


def _deliver(jobs: list[_Job], answers: list[Any] | Exception) -> None:
    start = 0
    for job in jobs:
        own = slice(start, start + len(job.texts))
        start = own.stop
        if job.answer.cancelled():
            continue
        if isinstance(answers, Exception):
            job.answer.set_exception(answers)
        else:
            job.answer.set_result(answers[own])
