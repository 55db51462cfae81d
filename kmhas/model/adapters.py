"""Merging a LoRA adapter into its base, so that all else sees a stock model."""

import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from kmhas.config.training import EncoderConfig, encoder_at
from kmhas.corpora.download import cache_folder
from kmhas.errors import KmhasError, require
from kmhas.files import checksum, read_json, staged
from kmhas.model.encoders import LOAD_OPTIONS, loading, read_config
from kmhas.model.sources import ADAPTER_FILE, MANIFEST_FILE, EncoderFiles, locate

log = logging.getLogger(__name__)

TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "merges.txt", "*_tokens*.json")


def locate_merged(encoder: EncoderConfig) -> EncoderFiles:
    """What `locate` gives, but with any adapter applied."""
    files = locate(encoder)
    if (files.path / ADAPTER_FILE).is_file():
        return replace(files, path=_merged(files.path))
    return files


def _merged(folder: Path) -> Path:
    """A folder in the cache, with the weights that the adapter in `folder` gives its base."""
    require("peft", extra="lora")
    base = EncoderFiles(folder) if EncoderFiles(folder).weights else _named_base(folder)
    manifest = read_json(path) if (path := base.path / MANIFEST_FILE).is_file() else {}
    if manifest.get("bidirectional") or manifest.get("cleaning"):
        raise KmhasError(f"the base of {folder} reads text in a way that an adapter cannot hold")
    own = sorted(file for file in folder.iterdir() if file.is_file())
    target = cache_folder() / "merged" / checksum(*own, *base.weights)
    if not target.exists():
        log.info("Merging the adapter in %s into %s", folder, target)
        with loading(str(folder)), staged(target) as partial:
            _merge(folder, base).save_pretrained(partial)
            has_own = any(file for name in TOKENIZER_FILES for file in folder.glob(name))
            for name in TOKENIZER_FILES:
                for file in (folder if has_own else base.path).glob(name):
                    shutil.copyfile(file, partial / file.name)
    return target


def _named_base(folder: Path) -> EncoderFiles:
    settings = read_json(folder / ADAPTER_FILE)
    named = settings.get("base_model_name_or_path")
    if named and Path(named).is_dir() and EncoderFiles(Path(named)).weights:
        return EncoderFiles(Path(named))
    if not named or Path(named, ADAPTER_FILE).exists():
        raise KmhasError(f"{folder} is an adapter that names no base; put its base's files there")
    log.info("The adapter in %s has the base %s", folder, named)
    try:
        return locate(replace(encoder_at(named), revision=settings.get("revision")))
    except KmhasError as error:
        raise KmhasError(f"{folder} is an adapter, and its base is lacking: {error}") from error


def _merge(folder: Path, base: EncoderFiles) -> Any:
    import peft
    import transformers

    config = read_config(folder if (folder / "config.json").is_file() else base.path)
    adapter = peft.utils.load_peft_weights(str(folder), device="cpu")
    # The head is saved whole, and its last layer is the one with fewest outputs.
    outputs = [len(weight) for name, weight in adapter.items() if _is_head(name)]
    if outputs and min(outputs) != config.num_labels:
        config.num_labels = min(outputs)
    with tempfile.TemporaryDirectory() as plain:  # beside an adapter, transformers would apply it
        for file in (*base.weights, *base.path.glob("*.index.json")):
            Path(plain, file.name).symlink_to(file.absolute())
        model, loaded = transformers.AutoModelForSequenceClassification.from_pretrained(
            plain, config=config, trust_remote_code=False, **LOAD_OPTIONS
        )
    absent = [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]
    if lacking := [key for key in absent if not any(name.endswith(key) for name in adapter)]:
        raise KmhasError(f"neither the adapter in {folder} nor its base has {min(lacking)}")
    return peft.PeftModel.from_pretrained(model, str(folder)).merge_and_unload()


def _is_head(name: str) -> bool:
    return ("classifier" in name or ".score." in name) and "lora_" not in name
