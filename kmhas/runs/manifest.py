"""`kmhas.json`: what a model folder needs besides its weights and tokenizer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kmhas.config import Settings
from kmhas.corpora.description import DataDescription
from kmhas.decision.rule import DecisionRule
from kmhas.decision.scanning import Reader
from kmhas.errors import KmhasError
from kmhas.files import checksum, write_json
from kmhas.metrics.records import Metrics
from kmhas.model.batching import Sequences
from kmhas.model.sources import MANIFEST_FILE
from kmhas.model.tokenizer import TextTokenizer
from kmhas.runs.formats import decode
from kmhas.runs.migrations import current_settings

FORMAT_VERSION = 3
CHECKED_FILES = (
    "*.safetensors",
    "*.onnx",
    "*.onnx.data",
    "tokenizer.json",
    "*.bin",
    "*.index.json",
)


class EncoderOrigin(Struct):
    name: str  # the preset, or a baseline's method
    hub_id: str | None = None
    revision: str | None = None
    # A checksum of the models and unlabelled comments that it came from, alike in every fold.
    pipeline: str | None = None


class Origin(Struct):
    """Where a model came from. It holds no path, and no name of a user's file."""

    encoder: EncoderOrigin
    data: DataDescription | None = None  # None for a classifier that was trained elsewhere
    notes: list[str] = []
    settings: Settings = {}
    scores: dict[str, Metrics] = {}
    weights: str | None = None  # the checksum of the encoder's, before fine-tuning
    continued: bool = False  # it started from a model that was a classifier already

    def __post_init__(self) -> None:
        self.settings = current_settings(self.settings)
        if self.data:
            files = [file if file.official else replace(file, name="") for file in self.data.files]
            self.data = replace(self.data, files=files)


class Manifest(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    rule: DecisionRule
    max_length: int
    windows: bool
    bidirectional: bool = False
    cleaning: bool = False
    strip_html: bool = False
    format: str = "hf"
    origin: Origin
    checksums: dict[str, str] = {}

    @property
    def reader(self) -> Reader:
        return Reader(self.cleaning, self.strip_html, cuts=self.windows)

    def encode(
        self, tokenizer: TextTokenizer, passages: Sequence[str]
    ) -> tuple[Sequences, np.ndarray]:
        """The passages' tokens, and each one's count of sequences: one, unless it does not fit."""
        return tokenizer.encode_windows(passages, self.max_length, truncate=not self.windows)

    def check_stands_alone(self) -> None:
        if self.origin.settings.get("data.gold_bias"):
            raise KmhasError("this model reads gold bias labels, so it is for its study alone")

    def save(self, folder: Path) -> None:
        """Call this last: it records the checksums of the folder's other files."""
        files = sorted(file for pattern in CHECKED_FILES for file in folder.glob(pattern))
        checksums = {file.name: checksum(file) for file in files}
        current = replace(self, format_version=FORMAT_VERSION, checksums=checksums)
        write_json(folder / MANIFEST_FILE, current)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST_FILE
        if not path.is_file():
            cause = f"has no {MANIFEST_FILE}" if folder.exists() else "does not exist"
            raise KmhasError(f"{folder} {cause}: pass a run's model/ folder, or an export")
        return decode(path.read_bytes(), cls, FORMAT_VERSION, path)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read it, and check the folder's other files against it."""
        manifest = cls.read(folder)
        for name, expected in manifest.checksums.items():
            if not (folder / name).is_file() or checksum(folder / name) != expected:
                raise KmhasError(f"{folder} is damaged: {name} is missing or has changed")
        return manifest
