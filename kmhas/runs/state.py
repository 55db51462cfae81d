"""`resume.safetensors`: a run's tensors, with its identity and its progress in the header.

From version 2, a run that has taken its last step keeps the weights alone, without the optimizer's.
Version 3 names the path that the run trains on, and holds its tokenizer.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from safetensors import SafetensorError, safe_open

from kmhas.config import Settings
from kmhas.errors import KmhasError
from kmhas.files import staged
from kmhas.runs.formats import decode
from kmhas.runs.migrations import training_path
from kmhas.runs.report import LogEntry

if TYPE_CHECKING:
    from torch import Tensor

STATE_FILE = "resume.safetensors"
FORMAT_VERSION = 3
TOKENIZER = "tokenizer.json"  # the name of the tensor that holds its bytes


class Progress(msgspec.Struct):
    """All that the training loop knows besides its tensors."""

    step: int = 0
    kept_epoch: int | None = None
    kept_score: float | None = None
    history: list[LogEntry] = []
    resumed_from: list[int] = []
    train_seconds: float = 0.0
    timings: list[tuple[int, float]] = []  # (steps, seconds)
    path: str = "padded"  # it decides the names and the shapes of the weights
    notes: list[str] = []

    @property
    def ms_per_step(self) -> float:
        """Without the first timing, which includes warming caches and capturing graphs."""
        steps, seconds = zip(*(self.timings[1:] or self.timings), strict=True)
        return 1000 * sum(seconds) / sum(steps)


class Header(msgspec.Struct):
    format_version: int
    identity: Settings
    record: Progress


def write_state(path: Path, tensors: "dict[str, Tensor]", identity: Settings, at: Progress) -> None:
    from safetensors.torch import save_file

    header = msgspec.json.encode(Header(FORMAT_VERSION, identity, at)).decode()
    try:
        with staged(path) as partial:
            save_file(tensors, partial, {"kmhas": header})
    except (OSError, SafetensorError) as error:
        raise KmhasError(f"could not save {path} ({error}); any earlier state is intact") from error


def read_tokenizer(path: Path) -> bytes | None:
    with safe_open(path, "numpy") as file:
        return file.get_tensor(TOKENIZER).tobytes() if TOKENIZER in set(file.keys()) else None


def read_header(path: Path) -> Header:
    try:
        with safe_open(path, "numpy") as file:
            header = decode(file.metadata()["kmhas"], Header, FORMAT_VERSION, path)
            if header.format_version < 3:
                header.record.path = training_path(file.keys())
    except (SafetensorError, KeyError, TypeError) as error:
        raise KmhasError(f"{path} is damaged ({error}); delete it to start again") from error
    return header
