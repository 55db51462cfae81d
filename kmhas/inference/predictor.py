"""Scoring comments with a saved model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol, Self, TypedDict, Unpack, overload

import numpy as np

from kmhas.config import BARE_WEIGHTS, DEVICES, check_choice, check_not_bare_weights
from kmhas.config.commands import CheckpointConfig
from kmhas.config.training import HEADS
from kmhas.decision.allowed import Allow, AllowedWords, allowed_words
from kmhas.decision.merging import merge_passages
from kmhas.decision.prediction import Predict, Prediction
from kmhas.decision.scanning import Scanner
from kmhas.errors import KmhasError
from kmhas.files import checksum
from kmhas.model.batching import Sequences
from kmhas.model.sources import ADAPTER_FILE, MANIFEST_FILE, EncoderFiles, download, model_folder
from kmhas.model.tokenizer import TextTokenizer
from kmhas.runs.manifest import Manifest
from kmhas.runs.report import About

CHARACTERS_AT_ONCE = 1_000_000
HUB_PREFIX = "hf://"  # required, or a mistyped folder could load a stranger's model


class Options(TypedDict, total=False):
    spans: bool
    mask: bool
    allow: Allow | None


class Backend(Protocol):
    @property
    def description(self) -> str: ...

    def logits(self, sequences: Sequences) -> np.ndarray: ...


@dataclass(frozen=True, repr=False)
class Predictor:
    folder: Path
    manifest: Manifest
    tokenizer: TextTokenizer
    backend: Backend

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        head: str = "auto",
        tokenizer: str | PathLike[str] | None = None,
    ) -> Self:
        source, named = fspath(path), tokenizer and fspath(tokenizer)
        check_choice("head", head, HEADS)
        if source.startswith(HUB_PREFIX):
            source = source.removeprefix(HUB_PREFIX)
            hint = "pass the directory of a local copy"
            folder = download(source, None, with_weights=True, network_hint=hint).path
        else:
            folder = model_folder(Path(source))
        if not (folder / MANIFEST_FILE).exists() and _holds_weights(folder):
            from kmhas.inference.ready_made import open_ready_made

            return cls(*open_ready_made(source, device, precision, head, named or None))
        if not (folder / MANIFEST_FILE).exists():
            check_not_bare_weights(folder, (*BARE_WEIGHTS, ".bin"))
        elif (folder / ADAPTER_FILE).exists():
            raise KmhasError(f"{folder} has an adapter beside {MANIFEST_FILE}; move one away")
        manifest = Manifest.load(folder)
        if head != "auto" or named:
            raise KmhasError(f"head and tokenizer are for models without a {MANIFEST_FILE}")
        try:
            own = TextTokenizer.load(folder, manifest.bidirectional)
        except (OSError, ValueError) as error:
            raise KmhasError(f"{folder} is damaged: {error}") from error
        return cls(folder, manifest, own, _open_backend(folder, manifest, own, device, precision))

    @classmethod
    def of(cls, config: CheckpointConfig) -> Self:
        where = config.device, config.precision
        return cls.load(config.checkpoint, *where, config.head.name, config.tokenizer)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.manifest.rule.space.names

    def __repr__(self) -> str:
        name, format = self.manifest.origin.encoder.name, self.manifest.format
        return f"Predictor({name}, {len(self.labels)} labels, {format}, {self.backend.description})"

    def about(self) -> About:
        origin = self.manifest.origin
        seed, device = origin.settings.get("seed"), self.backend.description
        return About(encoder=origin.encoder, seed=seed, format=self.manifest.format, device=device)

    def checksum(self) -> str:
        """kmhas.json has the checksums of the other files, so it stands for them all."""
        if self.manifest.checksums:
            return checksum(self.folder / MANIFEST_FILE)
        return EncoderFiles(self.folder).checksum()

    def logits(self, texts: Any) -> np.ndarray:
        """[texts, labels]."""
        parts = (self.scanner().logits(batch) for batch in _batches(_comments(texts)))
        return np.concat([np.zeros((0, len(self.labels)), np.float32), *parts])

    def scores(self, texts: Any) -> np.ndarray:
        """[texts, labels], from 0 to 1."""
        return self.manifest.rule.scores(self.logits(texts))

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, texts: str, explain: bool = False, **options: Unpack[Options]
    ) -> Prediction: ...
    @overload
    def predict(
        self, texts: Iterable[str], explain: bool = False, **options: Unpack[Options]
    ) -> list[Prediction]: ...
    def predict(
        self,
        texts: str | Iterable[str],
        explain: bool = False,
        *,
        spans: bool = False,
        mask: bool = False,
        allow: Allow | None = None,
    ) -> Prediction | list[Prediction]:
        """One prediction for one string, and a list for many. `allow` is words, or their file."""
        self.check_can_predict(needs_harm=spans or mask or allow is not None)
        allowed = None if allow is None else allowed_words(allow)
        predictions = [
            prediction
            for batch in _batches(_comments(texts))
            for prediction in Predict(explain, spans, mask)(batch, self.scanner(allowed))
        ]
        return predictions[0] if isinstance(texts, str) else predictions

    def check_can_predict(self, needs_harm: bool) -> None:
        self.manifest.check_stands_alone()
        if needs_harm:
            self.manifest.rule.space.check_knows_harm("spans, mask and allow")

    def scanner(self, allowed: AllowedWords | None = None) -> Scanner:
        return Scanner(self.manifest.rule, self.manifest.reader, self._passage_logits, allowed)

    def _encode_passages(self, passages: list[str]) -> tuple[Sequences, np.ndarray]:
        return self.manifest.encode(self.tokenizer, passages)

    def _passage_logits(self, passages: list[str]) -> np.ndarray:
        windows, counts = self._encode_passages(passages)
        return merge_passages(self.manifest.rule, self.backend.logits(windows), counts)


def load(
    path: str | PathLike[str],
    device: str = "auto",
    precision: str = "auto",
    head: str = "auto",
    tokenizer: str | PathLike[str] | None = None,
) -> Predictor:
    """Open a run folder, its `model/`, an export or any transformers classifier, to `predict`."""
    return Predictor.load(path, device, precision, head, tokenizer)


def _comments(texts: Any) -> list[str]:
    """One string is one comment, and a table has its own in its text column."""
    if hasattr(texts, "iloc") and hasattr(texts, "to_frame"):
        texts = texts.to_frame("text")
    if hasattr(texts, "columns") or hasattr(texts, "column_names") or isinstance(texts, Mapping):
        from kmhas.tables.objects import text_column  # the light install has no Arrow

        return text_column(texts)
    texts = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"text {index} is {type(text).__name__}, not str")
    return texts


def _batches(texts: list[str]) -> Iterator[list[str]]:
    """Scoring takes about 130 bytes a character, so very long comments go a few at a time."""
    groups = np.cumsum([len(text) for text in texts]) // CHARACTERS_AT_ONCE
    edges = [*np.unique(groups, return_index=True)[1], len(texts)]
    return (texts[start:end] for start, end in pairwise(edges))


def _holds_weights(folder: Path) -> bool:
    return folder.is_dir() and bool(
        EncoderFiles(folder).weights or (folder / ADAPTER_FILE).exists()
    )


def _open_backend(
    folder: Path, manifest: Manifest, tokenizer: TextTokenizer, device: str, precision: str
) -> Backend:
    # Imported here, so that an ONNX folder never imports torch.
    if manifest.format == "hf":
        from kmhas.inference.torch_backend import TorchBackend

        return TorchBackend.load(folder, device, precision)
    from kmhas.inference.onnx_backend import OnnxBackend

    check_choice("device", device, DEVICES)
    if precision not in ("auto", "fp32"):
        raise KmhasError(f"precision={precision} does not apply to an {manifest.format} export")
    is_int8 = manifest.format == "onnx-int8"
    return OnnxBackend(folder, tokenizer.special_id("pad_token"), device, is_int8)
