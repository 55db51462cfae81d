"""Giving a run's own config.yaml back to a command, through Hydra's usual flags."""

import argparse
import logging
from dataclasses import fields
from pathlib import Path

import yaml
from hydra.core.config_store import ConfigStore

from kmhas.commands.overrides import key_of
from kmhas.config import flatten, nested
from kmhas.errors import KmhasError

log = logging.getLogger(__name__)


def with_stored_config(arguments: list[str], schema: type) -> list[str]:
    """Hydra would take the file in place of conf/. This lays it over conf/'s defaults instead."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp", "--config-dir", "-cd", dest="folder")
    parser.add_argument("--config-name", "-cn", dest="name")
    parser.add_argument("-c", "--cfg")  # so that it is not taken for the start of another flag
    flags, rest = parser.parse_known_args(arguments)
    path = Path(flags.folder or ".", flags.name or "config").expanduser()
    path = path if path.suffix == ".yaml" else Path(f"{path}.yaml")
    if not (flags.folder or flags.name) or not path.is_file():
        return arguments
    from kmhas.runs.folder import CONFIG_FILE, is_run_folder
    from kmhas.runs.migrations import current_settings, retired

    try:
        stored = yaml.safe_load(path.read_bytes())
        if "defaults" in stored:  # the user's own primary config, which Hydra composes
            return arguments
        settings = flatten(stored)
    except (yaml.YAMLError, TypeError, AttributeError) as error:
        raise KmhasError(f"{path} is not a file of settings: {error}") from error
    if is_run_folder(path.parent) and path.name == CONFIG_FILE:
        settings = current_settings(settings)
        for key in retired(settings):
            log.warning("%s is a setting no longer, so this run will differ from that one", key)
            del settings[key]
    known = {"hydra", *(own.name for own in fields(schema))}
    if unknown := sorted({key.partition(".")[0] for key in settings} - known):
        raise KmhasError(
            f"{path} has settings that this command lacks ({', '.join(unknown)}); if it is a "
            "run's, give it to the command that made the run"
        )
    chosen = set(map(key_of, rest))  # a preset on the command line replaces its group
    node = nested(
        {key: own for key, own in settings.items() if key.partition(".")[0] not in chosen}
    )
    ConfigStore.instance().store("run", node, group="stored", package="_global_")
    named = sorted(settings.keys() & set(getattr(schema, "inherited", ())) - chosen)
    rest += [f"{key}={settings[key]}" for key in named]
    return [*rest, "+stored=run", *(["--cfg", flags.cfg] if flags.cfg else [])]
