"""Writing files so that a reader sees the whole of one or none of it, and nothing else is lost."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import psutil
import xxhash

from kmhas.errors import KmhasError

_HOST = xxhash.xxh32_hexdigest(os.fsencode(platform.node()))
_SCRATCH = re.compile(rf"\.kmhas-{_HOST}-(\d+)-\w+\.partial")


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`. If this process is killed, the next one here removes it."""
    parent.mkdir(parents=True, exist_ok=True)
    for leftover in parent.glob(".kmhas-*.partial"):
        if (owner := _SCRATCH.fullmatch(leftover.name)) and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(".partial", f".kmhas-{_HOST}-{os.getpid()}-", parent) as name:
        yield Path(name)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a hidden path at which to build a file or a folder; on success it becomes `target`."""
    target = target.resolve()  # so that a symlink stays one
    with scratch(target.parent) as folder:
        partial = folder / target.name
        yield partial
        # Without this, a node that dies just after the rename can leave an empty file.
        for file in filter(Path.is_file, [partial, *partial.glob("*")]):
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        if partial.is_dir() and target.is_dir():
            # Whatever else is in the folder is the user's, and stays.
            for file in sorted(partial.iterdir()):
                with staged(target / file.name) as replacement:
                    shutil.move(file, replacement)
        else:
            partial.replace(target)


def check_can_write(path: Path, overwrite: bool) -> None:
    if path.exists() and not (path.is_file() and overwrite):
        remedy = "pass overwrite=true to replace it" if path.is_file() else "it is not a file"
        raise KmhasError(f"{path} exists; {remedy}")


@contextmanager
def regenerated(paths: Collection[Path], record: Path, overwrite: bool) -> Iterator[None]:
    """Guard files that a command writes again and again.

    Their checksums are kept in `record`, so that a file which someone else wrote or edited is
    never taken for ours.
    """
    ours = read_json(record) if record.exists() else {}
    for path in paths:
        if not (path.is_file() and checksum(path) == ours.get(path.name)):
            check_can_write(path, overwrite)
    try:
        yield
    finally:
        write_json(record, {path.name: checksum(path) for path in paths if path.exists()})


def readable(text: str) -> str:
    """Outside a UTF-8 locale, Python holds a Korean file name as surrogates. This restores it."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(readable(text), encoding="utf-8", newline="")


def write_json(path: Path, content: object) -> None:
    with staged(path) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def read_json(path: Path) -> Any:
    return msgspec.json.decode(path.read_bytes())


def checksum(*paths: Path) -> str:
    """A quick hash that notices damage or a swap. It is no defence against forgery."""
    digest = xxhash.xxh3_64()
    for path in paths:
        with path.open("rb") as handle:
            while block := handle.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
