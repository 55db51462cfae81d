"""Composing a command's typed settings from conf/, for the shell and for Python alike."""

import difflib
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from kmhas.config import Settings, flatten, nested, settings_of
from kmhas.config.training import OFF, RunConfig, idle_settings
from kmhas.errors import KmhasError

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
# A wheel has conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def presets(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def groups_of(name: str) -> list[str]:
    """The groups of presets that a command takes, such as `encoder` and `data`."""
    defaults = OmegaConf.select(OmegaConf.load(CONF / f"{name}.yaml"), "defaults")
    return [group for entry in defaults if not isinstance(entry, str) for group in entry]


def is_sweep(experiment: str) -> bool:
    preset = CONF / "experiment" / f"{experiment}.yaml"
    return preset.is_file() and OmegaConf.select(OmegaConf.load(preset), "hydra.mode") == "MULTIRUN"


def check_known(key: str, schema: type, command: str) -> None:
    keys = list(dict(settings_of(schema)))
    if key not in keys:
        same_name = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2]]
        close = same_name or difflib.get_close_matches(key, keys, n=1, cutoff=0.4)
        raise KmhasError(
            f"{command} has no setting {key}" + "".join(f"; try {k}" for k in close[:1])
        )


def check_not_a_preset(key: str, value: object) -> None:
    """`recipe.name=paper` would rename the default recipe, and not choose the paper's."""
    if key in ("recipe.name", "encoder.name") and value in presets(group := key.split(".")[0]):
        raise KmhasError(f"{key} only sets the name in reports; pass {group}={value}")


def compose(name: str, schema: type, overrides: Sequence[str] = ()) -> DictConfig:
    ConfigStore.instance().store(f"{name}_schema", schema)
    with _own_hydra():
        return hydra.compose(name, list(overrides))


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself, and Hydra allows one at a time."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def typed(composed: DictConfig, schema: type, given: Collection[str] = ()) -> Any:
    """`given` are the keys that the user named. A run that has begun keeps its own behaviour."""
    merged = OmegaConf.merge(OmegaConf.structured(schema), composed)
    settings, kept = flatten(cast(Settings, OmegaConf.to_container(merged))), {}
    if issubclass(schema, RunConfig) and merged.run_dir:
        from kmhas.runs import folder, migrations

        stored = folder.begun_with(Path(merged.run_dir).expanduser())
        kept = migrations.values_kept(stored, settings, given)
    for key, value in kept.items():
        log.info("An earlier release began this run, so it has %s=%s", key, value)
    for key, needed in idle_settings(settings | kept):
        if key in given:
            raise KmhasError(f"{key} does nothing with {needed}={settings[needed]}")
        kept[key] = OFF[key]
    merged = OmegaConf.merge(merged, nested(kept))
    try:
        return OmegaConf.to_object(merged)
    except MissingMandatoryValue as error:
        raise KmhasError(f"{error.full_key}=... is required; --help has examples") from error
