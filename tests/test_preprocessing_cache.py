import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from kmhas import preprocessing_cache
from kmhas.errors import Stopped
from kmhas.preprocessing_cache import DIRECTORY_NAME, PreprocessingCache, retain_cache
from tests.standins import ROOT

CACHE = PreprocessingCache(Path("sweep", DIRECTORY_NAME))


@dataclass
class Entry:
    values: np.ndarray


def create_compute():
    return Mock(return_value=Entry(np.arange(1000)))


@given(
    numpy_strategies.arrays(numpy_strategies.scalar_dtypes(), st.tuples(*[st.integers(0, 3)] * 2))
)
def test_arrays_round_trip(values):
    for array in (values, values.T):
        CACHE.get_or_compute(Entry, array, lambda array=array: Entry(array))
        cached = CACHE.get_or_compute(Entry, array, pytest.fail).values
        assert (cached.dtype, cached.shape) == (array.dtype, array.shape)
        assert cached.tobytes() == array.tobytes()


def test_key_covers_inputs_and_source_code(monkeypatch):
    compute, zeros = create_compute(), np.zeros(4, np.int32)
    distinct_inputs = [zeros, zeros.view(np.float32), zeros.reshape(2, 2), ["a", "b"], ["ab"]]
    for inputs in distinct_inputs * 2:
        CACHE.get_or_compute(Entry, inputs, compute)
    assert compute.call_count == 5
    monkeypatch.setattr(preprocessing_cache, "_compute_code_checksum", lambda: "edited")
    CACHE.get_or_compute(Entry, zeros, compute)
    assert compute.call_count == 6


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_entry_is_rebuilt(position, truncate):
    CACHE.get_or_compute(Entry, "key", create_compute())
    (path,) = CACHE.directory.glob("*.msgpack")
    original = path.read_bytes()
    offset = int(position * len(original))
    suffix = b"" if truncate else bytes([original[offset] ^ 1]) + original[offset + 1 :]
    path.write_bytes(original[:offset] + suffix)
    assert CACHE.get_or_compute(Entry, "key", create_compute()).values.sum() == 499_500
    assert path.read_bytes() == original


def test_concurrent_jobs_compute_once():
    compute = Mock(side_effect=lambda: time.sleep(0.5) or Entry(np.ones(3)))
    with ThreadPoolExecutor(4) as executor:
        entries = list(executor.map(lambda _: CACHE.get_or_compute(Entry, 0, compute), range(4)))
    assert compute.call_count == 1
    assert [entry.values.sum() for entry in entries] == [3] * 4


def test_suspended_lock_holder_times_out(monkeypatch):
    monkeypatch.setattr(preprocessing_cache, "LOCK_TIMEOUT_SECONDS", 0.3)
    started, resumed = threading.Event(), threading.Event()
    suspend = Mock(side_effect=lambda: (started.set(), resumed.wait(), Entry(np.ones(1)))[-1])
    with ThreadPoolExecutor(1) as executor:
        executor.submit(CACHE.get_or_compute, Entry, 0, suspend)
        started.wait()
        try:
            assert len(CACHE.get_or_compute(Entry, 0, create_compute()).values) == 1000
        finally:
            resumed.set()


def test_killed_sweep_leaves_no_lock():
    code = f"""
import os, signal, sys; sys.path.insert(0, {str(ROOT)!r})
from pathlib import Path
from kmhas.preprocessing_cache import *
class Entry: ...
with retain_cache(Path("sweep")), activate_cache(Path("sweep")):
    get_active_cache().get_or_compute(Entry, 0, lambda: os.kill(os.getpid(), signal.SIGKILL))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    (lock_path,) = CACHE.directory.glob("Entry-*.lock")
    assert not preprocessing_cache._is_locked(lock_path)
    with retain_cache(Path("sweep")):
        CACHE.get_or_compute(Entry, 0, create_compute())
        assert lock_path.with_suffix(".msgpack").exists()
    assert not CACHE.directory.exists()


def test_unwritable_cache_does_not_fail_job():
    Path("sweep").touch()
    with retain_cache(Path("sweep")):
        assert len(CACHE.get_or_compute(Entry, 0, create_compute()).values) == 1000


def test_last_array_task_removes_cache():
    with retain_cache(Path("sweep")):
        with retain_cache(Path("sweep")):
            CACHE.get_or_compute(Entry, 0, create_compute())
        assert list(CACHE.directory.glob("*.msgpack"))
    assert not CACHE.directory.exists()


@pytest.mark.parametrize(("error", "is_retained"), [(Stopped(), True), (ValueError(), False)])
def test_only_stopped_sweep_retains_cache(error, is_retained):
    with pytest.raises(type(error)), retain_cache(Path("sweep")):
        CACHE.get_or_compute(Entry, 0, create_compute())
        raise error
    assert CACHE.directory.exists() == is_retained
