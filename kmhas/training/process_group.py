"""The state and the shutdown of the process group, which all jobs of a sweep share.

When a job fails in only one rank, its peers may be blocked in a collective. That rank must neither
enter another collective, which would be matched with the wrong one, nor call
`destroy_process_group()`, which blocks under NCCL until the peers time out.
"""

import atexit
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import distributed

from kmhas.errors import KmhasError, one_line

JOB_END_TIMEOUT_SECONDS = 5  # for the peers to fail too, as they do if the cause is in the config
POLL_INTERVAL_SECONDS = 0.05


@dataclass
class _GroupState:
    collective_count: int = 0
    sweep_job_count: int = 0
    previous_job_key: str | None = None
    desynchronized: bool = False


_state = _GroupState()


def is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def is_desynchronized() -> bool:
    """Return whether this rank failed while a peer may still be in a collective."""
    return _state.desynchronized


def mark_desynchronized() -> None:
    _state.desynchronized = is_initialized() and distributed.get_world_size() > 1


@contextmanager
def track_collective() -> Iterator[None]:
    """Count the collective in the block, and convert a peer's failure to a `KmhasError`."""
    _state.collective_count += 1
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError):  # this rank's own device
        raise
    except RuntimeError as error:
        raise KmhasError(
            "a collective failed, so another process has exited or exceeded train.timeout; see "
            f"that process's output ({one_line(error)[:200]})"
        ) from error


def end_sweep_job(failed: bool) -> bool:
    """Record that this rank has left a sweep's job, and return whether it may start the next.

    After a failure it may only if every rank leaves the job within `JOB_END_TIMEOUT_SECONDS`, and
    after the same number of collectives. This uses the rendezvous store, and no collective.
    """
    _state.sweep_job_count += 1
    if not is_initialized():
        return True
    if failed:
        mark_desynchronized()
    store = distributed.distributed_c10d._get_default_store()
    key = f"kmhas/job-{_state.sweep_job_count}/collective-{_state.collective_count}"
    previous_key, _state.previous_job_key = _state.previous_job_key, key
    with suppress(RuntimeError):  # the process that hosts the store has exited
        store.add(key, 1)
        if _state.desynchronized:
            if previous_key:  # rank 0 may still be writing that job's report
                timeout = store.timeout.total_seconds()  # type: ignore[attr-defined]
                _wait_for_ranks(store, previous_key, timeout)
            _state.desynchronized = not _wait_for_ranks(store, key, JOB_END_TIMEOUT_SECONDS)
    return not _state.desynchronized


def _wait_for_ranks(store: "distributed.Store", key: str, timeout: float) -> bool:
    """Return whether every rank increments the counter `key` within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while store.add(key, 0) < distributed.get_world_size():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)
    return True


@atexit.register
def close_process_group() -> None:
    """Destroy the group, unless that could block."""
    if is_initialized() and not _state.desynchronized:
        distributed.destroy_process_group()
