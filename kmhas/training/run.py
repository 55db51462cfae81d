"""A training run while it holds its folder: its resume state and its logs."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kmhas.config.training import RunConfig
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.corpora.lineage import Lineage
from kmhas.corpora.loading import learnable, load_as_cut
from kmhas.errors import KmhasError
from kmhas.files import scratch, staged, write_text
from kmhas.labels.space import LabelSpace
from kmhas.model.tokenizer import TextTokenizer
from kmhas.runs.folder import (
    LOG_FILE,
    check_holds,
    claimed,
    stopped_folder,
    stored_identity,
    write_config,
)
from kmhas.runs.folds import check_fold_is_unseen
from kmhas.runs.identity import Identity
from kmhas.runs.lineage import splits_to_keep
from kmhas.runs.migrations import retired
from kmhas.runs.report import LogEntry
from kmhas.runs.state import (
    STATE_FILE,
    TOKENIZER,
    Progress,
    read_header,
    read_tokenizer,
    write_state,
)
from kmhas.training.launch import World
from kmhas.training.trackers import log_final_scores, start_trackers

CACHE_MARK = ".kmhas-cache."  # in the name of a file that is removed when the run finishes


@dataclass
class ActiveRun:
    folder: Path
    identity: Identity
    world: World
    finished: bool  # by an earlier job
    tokenizer: TextTokenizer | None = None  # to be saved with the state
    reserved: ExitStack = field(default_factory=ExitStack)

    @property
    def state_file(self) -> Path:
        return self.folder / STATE_FILE

    def save_state(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        identity = self.identity.flat()
        if self.tokenizer:
            content = bytearray(self.tokenizer.backend.to_str().encode())
            tensors = tensors | {TOKENIZER: torch.frombuffer(content, dtype=torch.uint8)}
        self.world.on_main(lambda: write_state(self.state_file, tensors, identity, progress))

    def saved_progress(self) -> Progress | None:
        path = self.state_file
        return self.world.on_main(lambda: read_header(path).record if path.exists() else None)

    def saved_tokenizer(self, like: TextTokenizer) -> TextTokenizer | None:
        """The one that the run began with, which a later release might build otherwise."""
        path = self.state_file
        saved = self.world.on_main(lambda: read_tokenizer(path) if path.exists() else None)
        return like.with_json(saved.decode()) if saved else None

    def reserve_disk(self, size: int) -> None:
        """Hold room for what is written after training, until `reserved` is closed."""
        try:
            if shutil.disk_usage(self.folder).free < size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with (self.reserved.enter_context(scratch(self.folder)) / "room").open("wb") as file:
                if hasattr(os, "posix_fallocate"):  # it also meets quotas; macOS lacks it
                    os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            raise KmhasError(
                f"{self.folder} has no room for the {size / 1e6:,.0f} MB that the finished run "
                f"needs ({error.strerror}); free some, or choose another run_dir"
            ) from error

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the result of `compute`, which is stored for a resumed run until it finishes.

        Every rank calls `compute`, so that it can shard its work.
        """
        path = self.folder / f"{name}{CACHE_MARK}npy"

        def save(values: np.ndarray) -> None:
            with staged(path) as temporary_path:
                np.save(temporary_path, values)

        # Without resume state, the file may be from a run with other settings.
        if self.world.on_main(lambda: path.exists() and self.state_file.exists()):
            return self.world.on_main(lambda: np.load(path))
        values = compute()
        self.world.on_main(lambda: save(values))
        return values

    def restart_log(self, history: list[LogEntry]) -> None:
        """Lines written after the last save are about steps that will be taken again."""
        if self.world.is_main:
            write_text(self.folder / LOG_FILE, "".join(f"{json.dumps(e)}\n" for e in history))

    def log(self, entry: LogEntry) -> None:
        if self.world.is_main:
            with (self.folder / LOG_FILE).open("a") as file:
                print(json.dumps(entry), file=file)
            values = {key: v for key, v in entry.items() if key != "step" and v is not None}
            self.world.accelerator.log(values, step=entry["step"])


def corpus_to_learn(
    config: RunConfig, tables: Tables, lineage: Lineage, known: LabelSpace | None = None
) -> Corpus:
    """`lineage` and `known` are the encoder's."""
    stored = stored_identity(config.run_dir)
    corpus = load_as_cut(config.data, tables, lineage, known, splits_to_keep(config.data))
    check_fold_is_unseen(corpus, "encoder.source")
    return learnable(corpus, stored.rows if stored else {})


def identify(
    config: RunConfig, corpus: Corpus, space: LabelSpace, checksums: dict[str, str]
) -> Identity:
    settings = config.learning_settings() | {"head.name": space.head}
    return Identity.of(settings, corpus.checksums, checksums)


@contextmanager
def active_run(
    config: RunConfig, name: str, identity: Identity, world: World
) -> Iterator[ActiveRun]:
    """Hold the run's folder. If the run ends complete, its resume state is removed."""
    with ExitStack() as stack:

        def claim() -> tuple[Path, Identity, bool]:
            folder = stack.enter_context(claimed(config.run_dir or stopped_folder(identity), name))
            stored = stored_identity(folder) or identity
            own = replace(identity, settings=identity.settings | retired(stored.settings))
            finished = check_holds(folder, own)
            if not finished:
                write_config(folder, config)
                start_trackers(config, folder, world.accelerator, stack)
            return folder, own, finished

        for other in world.gather(identity):
            identity.check_same(other, "another process", "give each the same settings and files")
        folder, own, finished = world.on_main(claim)
        run = ActiveRun(folder, own, world, finished)
        with run.reserved:
            yield run
        if world.is_main and not finished:
            log_final_scores(folder, world.accelerator)
        if world.is_main:
            for file in (run.state_file, *folder.glob(f"*{CACHE_MARK}*")):
                file.unlink(missing_ok=True)
