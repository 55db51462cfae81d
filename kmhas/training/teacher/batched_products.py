"""Batching the sparse matrix-vector products of several solvers that share one binary matrix.

A product's cost is mostly that of reading the matrix, so four at once cost as much as two. Each
element is summed in the same order as by SciPy, so the results do not depend on the batching or on
the number of cores.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import batched, chain
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import ThreadpoolController
from torch.nn import functional

from kmhas.background import map_in_threads, raise_if_cancelled

MAX_GROUP_SIZE = 5  # solvers on one core; more would evict each other's vectors from its cache
MIN_BATCH_SIZE = 3  # for fewer vectors, SciPy is faster
MIN_BATCHED_NONZEROS = 1_000_000  # a smaller matrix stays in the CPU cache

_OPENMP = ThreadpoolController().select(user_api="openmp")


class _Request(NamedTuple):
    transposed: bool
    vector: np.ndarray
    product: Future[np.ndarray]


@dataclass(frozen=True)
class _MatrixProxy:
    """The part of a sparse matrix's interface that a solver uses."""

    matrix: sparse.csr_matrix
    requests: SimpleQueue[_Request | None]
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[::-1] if self.transposed else self.matrix.shape

    @property
    def nnz(self) -> int:
        return self.matrix.nnz

    @property
    def T(self) -> Self:
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        self.requests.put(request := _Request(self.transposed, vector, Future()))
        return np.ascontiguousarray(request.product.result())


def map_with_batched_products[T, R](
    solve: Callable[[Any, T], R], matrix: sparse.csr_matrix, problems: Sequence[T]
) -> list[R]:
    """Return `[solve(matrix, problem) for problem in problems]`, computed on all cores.

    Args:
        solve: It may use the matrix's `shape`, `nnz`, `T`, and `@` with a float32 vector.
        matrix: Its indices must be sorted, and its stored values must all be 1.
        problems: They are divided into one group for each core.
    """
    thread_count = cpu_count()
    group_size = min(math.ceil(len(problems) / thread_count), MAX_GROUP_SIZE)
    if group_size < MIN_BATCH_SIZE or matrix.nnz < MIN_BATCHED_NONZEROS:
        return map_in_threads(lambda problem: solve(matrix, problem), problems, thread_count)
    matrices = matrix, matrix.T.tocsr()

    def solve_group(group: Sequence[T]) -> list[R]:
        torch.get_num_threads()  # torch sets a thread's OpenMP limit on its first call
        with _OPENMP.limit(limits=1):  # for this thread; the groups already occupy the cores
            return _run_solvers(solve, matrices, group)

    groups = batched(problems, group_size)
    return list(chain.from_iterable(map_in_threads(solve_group, groups, thread_count)))


def _run_solvers[T, R](
    solve: Callable[[Any, T], R], matrices: Sequence[sparse.csr_matrix], problems: Sequence[T]
) -> list[R]:
    requests: SimpleQueue[_Request | None] = SimpleQueue()  # None means that a solver has ended
    proxy, pending = _MatrixProxy(matrices[0], requests), list[_Request]()
    with ThreadPoolExecutor(len(problems)) as executor:
        futures = [executor.submit(solve, proxy, problem) for problem in problems]
        for future in futures:
            future.add_done_callback(lambda _: requests.put(None))
        try:
            running_count = len(futures)
            while running_count:
                pending += filter(None, (requests.get() for _ in range(running_count)))
                raise_if_cancelled()
                # The minority waits for a round, which brings the solvers back into phase.
                transposed = 2 * sum(request.transposed for request in pending) > len(pending)
                batch = [request for request in pending if request.transposed == transposed]
                products = _compute_products(
                    matrices[transposed], [request.vector for request in batch]
                )
                for request, product in zip(batch, products, strict=True):
                    request.product.set_result(product)
                pending = [request for request in pending if request.transposed != transposed]
                running_count = len(batch)
        except BaseException:
            _abort_solvers(futures, pending, requests)
            raise
    return [future.result() for future in futures]


def _abort_solvers(
    futures: Sequence[Future], pending: list[_Request], requests: SimpleQueue[_Request | None]
) -> None:
    for request in pending:
        request.product.cancel()
    while not all(future.done() for future in futures):
        if queued := requests.get():
            queued.product.cancel()


def _compute_products(matrix: sparse.csr_matrix, vectors: list[np.ndarray]) -> Sequence[np.ndarray]:
    if len(vectors) < MIN_BATCH_SIZE:
        return [matrix @ vector for vector in vectors]
    # A binary matrix's product is a sum of table rows, which torch computes with SIMD.
    table = torch.from_numpy(np.stack(vectors, axis=1))
    indices, offsets = torch.from_numpy(matrix.indices), torch.from_numpy(matrix.indptr)
    sums = functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)
    return list(sums.numpy().T)
