"""A content-addressed cache, through which the jobs of a sweep share their preprocessing.

An entry's file name is a hash of its inputs and of the code that computes it. The file is a
checksum followed by MessagePack, and is written atomically. The cache never fails a job: an entry
that cannot be read is computed again, and one that cannot be written is skipped.
"""

import logging
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout
from tokenizers import Tokenizer

import kmhas
from kmhas.background import raise_if_cancelled
from kmhas.errors import one_line
from kmhas.files import checksum, staged

log = logging.getLogger(__name__)

DIRECTORY_NAME = ".kmhas-preprocessing"
CHECKSUM_SIZE = 16
LOCK_TIMEOUT_SECONDS = 120  # then the holder may be suspended, so the entry is computed again
LOCK_POLL_SECONDS = 0.2
LIBRARIES = ("numpy", "pyarrow", "scipy", "tokenizers", "torch", "transformers")


@dataclass(frozen=True)
class PreprocessingCache:
    directory: Path | None  # None disables it

    def get_or_compute[T](self, result_type: type[T], inputs: Any, compute: Callable[[], T]) -> T:
        """Return the cached result of `compute`, or call it and store the result.

        While one job computes an entry, others that need it wait.

        Args:
            result_type: The dataclass that `compute` returns. It also names the computation, and
                may contain NumPy arrays and Arrow tables.
            inputs: Everything that the result depends on, as built-in types, dataclasses, NumPy
                arrays and tokenizers.
            compute: A deterministic function of `inputs`.
        """
        if self.directory is None:
            return compute()
        key = xxhash.xxh3_128_hexdigest(_encode_msgpack([_compute_code_checksum(), inputs]))
        path = self.directory / f"{result_type.__name__.strip('_')}-{key}.msgpack"
        if (result := _read_entry(path, result_type)) is not None:
            return result
        with _lock_entry(path):
            if (result := _read_entry(path, result_type)) is None:
                result = compute()
                _write_entry(path, result)
        return result


NO_CACHE = PreprocessingCache(None)
_active_cache = ContextVar("preprocessing_cache", default=NO_CACHE)


def get_active_cache() -> PreprocessingCache:
    """Return the cache of the sweep that this job belongs to, or `NO_CACHE`."""
    return _active_cache.get()


@contextmanager
def activate_cache(sweep_directory: Path) -> Iterator[None]:
    """Make the jobs in the block use the cache in `sweep_directory`."""
    token = _active_cache.set(PreprocessingCache(sweep_directory / DIRECTORY_NAME))
    try:
        yield
    finally:
        _active_cache.reset(token)


@contextmanager
def retain_cache(sweep_directory: Path) -> Iterator[None]:
    """Keep the cache during a sweep, and then remove it unless another process still retains it.

    The tasks of a SLURM array share one directory. A sweep that is stopped by a signal leaves the
    cache for its next run.
    """
    directory = sweep_directory / DIRECTORY_NAME
    directory_existed, sweep_finished = sweep_directory.exists(), False
    try:
        with ExitStack() as stack:
            with suppress(OSError):  # the sweep itself reports an unwritable directory
                stack.enter_context(FileLock(directory / f"sweep-{uuid.uuid4().hex}.lock"))
            try:
                yield
            except Exception:
                sweep_finished = True
                raise
            sweep_finished = True
    finally:
        if sweep_finished and not any(map(_is_locked, directory.glob("sweep-*.lock"))):
            shutil.rmtree(directory, ignore_errors=True)
            if not directory_existed:  # an invalid command leaves no empty directory
                with suppress(OSError):
                    sweep_directory.rmdir()


def _is_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=LOCK_POLL_SECONDS):  # another process may be probing it too
            return False
    except OSError as error:
        return isinstance(error, Timeout)


@contextmanager
def _lock_entry(path: Path) -> Iterator[None]:
    """Hold the entry's lock if possible. It only avoids duplicate work."""
    lock, deadline = FileLock(path.with_suffix(".lock")), time.monotonic() + LOCK_TIMEOUT_SECONDS
    with suppress(OSError):
        while not lock.is_locked and time.monotonic() < deadline:
            raise_if_cancelled()
            with suppress(Timeout):
                lock.acquire(timeout=LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _read_entry[T](path: Path, result_type: type[T]) -> T | None:
    try:
        content = memoryview(path.read_bytes())
    except OSError:
        return None
    payload = content[CHECKSUM_SIZE:]
    if content[:CHECKSUM_SIZE] != _compute_entry_checksum(path, payload):
        return None
    return msgspec.msgpack.decode(payload, type=result_type, dec_hook=_decode_object)


def _write_entry(path: Path, result: object) -> None:
    if path.exists():
        log.warning("Rebuilding the corrupt cache entry %s", path)
    try:
        payload = _encode_msgpack(result)
        with staged(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines([_compute_entry_checksum(path, payload), payload])
    except (OSError, msgspec.EncodeError) as error:  # MessagePack limits an array to 4 GiB
        log.warning("Could not write the cache entry %s: %s", path, one_line(error))


def _compute_entry_checksum(path: Path, payload: bytes | memoryview) -> bytes:
    digest = xxhash.xxh3_128(path.name.encode())
    digest.update(payload)
    return digest.digest()


@cache
def _compute_code_checksum() -> str:
    """Hash the source and the bundled text, so that an edit or an upgrade invalidates entries."""
    package = Path(kmhas.__file__).parent
    files = sorted(file for pattern in ("*.py", "*.txt") for file in package.rglob(pattern))
    return " ".join([checksum(*files), *map(version, LIBRARIES)])


def _encode_msgpack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode_object)


def _encode_object(value: np.ndarray | pa.Table | Tokenizer) -> object:
    if isinstance(value, Tokenizer):
        return _compute_tokenizer_checksum(value)
    if isinstance(value, pa.Table):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as writer:
            writer.write_table(value)
        return memoryview(sink.getvalue())
    return value.dtype.str, value.shape, value.ravel().view(np.uint8).data


@lru_cache(maxsize=2)  # a job's pretrained and extended tokenizers, which it does not modify
def _compute_tokenizer_checksum(tokenizer: Tokenizer) -> str:
    return xxhash.xxh3_128_hexdigest(tokenizer.to_str().encode())


def _decode_object(object_type: type, encoded: Any) -> np.ndarray | pa.Table:
    if object_type is pa.Table:
        return pa.ipc.open_stream(encoded).read_all()
    dtype, shape, buffer = encoded
    return np.frombuffer(buffer, dtype).reshape(shape).copy()
