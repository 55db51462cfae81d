"""Typed settings. Their defaults, and what each means, are in conf/.

Hydra checks names and types against the classes here, and `__post_init__` checks the values.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Any

from kmhas.errors import KmhasError

Settings = dict[str, Any]  # by dotted key, as JSON or YAML holds them

SIX_METRICS = ("f1_macro", "f1_micro", "f1_weighted", "exact_match", "auc", "hamming_loss")
METRICS = (*SIX_METRICS, "roc_auc")
SPLITS = ("train", "valid", "test")
DEVICES = ("auto", "cuda", "cpu")
BARE_WEIGHTS = (".pt", ".pth", ".ckpt")
PRECISIONS = ("auto", "bf16", "fp16", "fp32")


def check_choice(key: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise KmhasError(f"{key}={value} is not one of: {', '.join(map(str, choices))}")


def check_range(key: str, value: float | None, low: float, high: float = math.inf) -> None:
    """`low` is allowed and `high` is not; a value that is not set passes."""
    if value is not None and not low <= value < high:
        below = f" and below {high}" if high < math.inf else ""
        raise KmhasError(f"{key}={value} must be at least {low}{below}")


def check_share(key: str, value: float | None) -> None:
    if value is not None and not 0 < value <= 1:
        raise KmhasError(f"{key}={value} must be over 0, and at most 1")


def check_not_bare_weights(path: Path, suffixes: Collection[str] = BARE_WEIGHTS) -> None:
    files = path.glob("*") if path.is_dir() else filter(Path.is_file, [path])
    if source := next((file for file in files if file.suffix in suffixes), None):
        raise KmhasError(
            f"{source} holds weights alone, without a config or a tokenizer. In the code that "
            "trained it, load them into the transformers model, and call save_pretrained(FOLDER) "
            "on the model and on its tokenizer; then pass FOLDER"
        )


def absolute(path: str | None) -> str | None:
    """So that a stored configuration means the same from any working directory."""
    return str(Path(str(path)).expanduser().absolute()) if path else None


def listed(value: Any) -> list[str]:
    """A setting that takes one value or a list."""
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))


def settings_of(schema: Any, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Each setting of a class, by its dotted key."""
    for setting in fields(schema):
        if is_dataclass(setting.type):
            yield from settings_of(setting.type, f"{setting.name}.")
        else:
            yield prefix + setting.name, setting


def flatten(groups: Settings) -> Settings:
    flat: Settings = {}
    for group, value in groups.items():
        is_group = isinstance(value, dict)
        flat |= {f"{group}.{k}": v for k, v in value.items()} if is_group else {group: value}
    return flat


def nested(flat: Settings) -> Settings:
    groups: Settings = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (groups.setdefault(group, {}) if group else groups)[name] = value
    return groups
