"""Finding an encoder's files: in a folder, on the hub, or beside one of KR-BERT's `.bin` files."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmhas.config import check_not_bare_weights
from kmhas.config.training import EncoderConfig
from kmhas.corpora.download import PinnedFile
from kmhas.errors import KmhasError
from kmhas.files import checksum
from kmhas.hub import access_hub
from kmhas.progress import shows_bars

log = logging.getLogger(__name__)

MANIFEST_FILE = "kmhas.json"  # it marks a folder as one of our own models
ADAPTED_FILE = "kmhas-adapted.json"  # and this as an encoder that we adapted
LINEAGE_FILE = "lineage.npz"
SMALL_FILES = ("*.json", "*.txt", "*.model", LINEAGE_FILE)
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
ADAPTER_FILE = "adapter_config.json"
# What a hub repository may hold beside its small files, in order of preference.
DOWNLOADED = (*WEIGHT_FILES, "model.onnx*")
KRBERT_VOCABULARIES = {
    size: PinnedFile(
        "snunlp/KR-BERT/7088b16", f"krbert_pytorch/pretrained/vocab_snu_{kind}{size}.txt", digest
    )
    for kind, size, digest in (
        ("char", 16424, "c98e5b3895b3e85f766b79ed780224d1e195172b"),
        ("subchar", 12367, "7809a2e622fe258ce02bd9f1aeae4e1f31d4f9e8"),
    )
}


@dataclass(frozen=True)
class EncoderFiles:
    path: Path  # a folder, or a .bin file
    hub_id: str | None = None
    revision: str | None = None

    @property
    def weights(self) -> list[Path]:
        if self.path.is_file():
            return [self.path]
        return next(filter(None, (sorted(self.path.glob(name)) for name in WEIGHT_FILES)), [])

    def checksum(self) -> str:
        return checksum(*self.weights)


def own_record(folder: Path) -> Path | None:
    """The file that says how a model or an adapted encoder of ours reads text."""
    return next(filter(Path.is_file, (folder / MANIFEST_FILE, folder / ADAPTED_FILE)), None)


def model_folder(path: Path) -> Path:
    """A run folder stands for the model in it."""
    path = path.expanduser()
    return path / "model" if own_record(path / "model") else path


def run_folder_of(model: Path) -> Path | None:
    return model.resolve().parent if model.resolve().name == "model" else None


def locate(encoder: EncoderConfig, with_weights: bool = True) -> EncoderFiles:
    """The encoder's files on this machine, downloaded first if need be."""
    source = str(encoder.source)
    path = Path(source).expanduser()
    if path.exists():
        files = EncoderFiles(model_folder(path))
        if encoder.revision:
            log.warning("encoder.revision=%s is not used: %s is local", encoder.revision, source)
    elif source.startswith(("/", ".", "~")) or source.endswith(".bin") or source.count("/") > 1:
        raise KmhasError(f"the encoder {source} does not exist")
    else:
        hint = "run `kmhas fetch` on one that has, or pass encoder.source=DIRECTORY"
        files = download(source, encoder.revision, with_weights, hint)
    if with_weights and not (files.weights or (files.path / ADAPTER_FILE).is_file()):
        check_not_bare_weights(files.path)
        raise KmhasError(f"{source} has no weights (model.safetensors or pytorch_model.bin)")
    return files


def download(
    hub_id: str, revision: str | None, with_weights: bool, network_hint: str
) -> EncoderFiles:
    from huggingface_hub import snapshot_download  # scoring an export does without it
    from tqdm.auto import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": not shows_bars()})

    repository = f"{hub_id} at revision {revision}" if revision else hub_id
    for weights in DOWNLOADED:
        with access_hub(repository, network_hint):
            folder = snapshot_download(
                hub_id,
                revision=revision,
                allow_patterns=[*SMALL_FILES, weights, "adapter_model.*"]
                if with_weights
                else [*SMALL_FILES],
                ignore_patterns=["*/*"],
                tqdm_class=Bar,
            )
        files = EncoderFiles(Path(folder), hub_id, revision=Path(folder).name)
        if any(files.path.glob(weights)) or not with_weights:
            break
    return files


def krbert_vocabulary(weights: Path, size: int) -> Path:
    """The vocabulary that goes with a `.bin` file: the copy beside it, else the authors'."""
    pinned = KRBERT_VOCABULARIES.get(size)
    names = [Path(pinned.path).name] if pinned else []
    for name in (*names, "vocab.txt"):
        if weights.with_name(name).is_file():
            return weights.with_name(name)
    remedy = f"put its vocabulary beside {weights} as vocab.txt"
    if pinned is None:
        raise KmhasError(f"no KR-BERT has {size} tokens; {remedy}")
    return pinned.fetch(remedy)
