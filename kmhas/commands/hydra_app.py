"""Running a command under Hydra, once or as a sweep."""

import os
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal
from unittest import mock

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from kmhas.commands import sweeps
from kmhas.commands.help import help_text
from kmhas.commands.overrides import (
    check_override,
    is_override,
    join_corpora,
    key_of,
    quote,
    quote_override,
)
from kmhas.commands.stored_config import with_stored_config
from kmhas.composing import CONF, groups_of, is_sweep, typed
from kmhas.errors import KmhasError, one_line
from kmhas.progress import logging_to_stderr

RUN_HERE = ("hydra/launcher=basic", "hydra/sweeper=basic", "hydra.sweep.subdir=.")
PLUGIN_EXTRAS = {"submitit": "cluster", "joblib": "cluster", "optuna": "optuna"}


@dataclass(frozen=True)
class Command:
    name: str
    schema: type
    run: Callable[[Any], float | None]  # from a `schema` object, to the score that a sweeper gets
    help: str
    # "runs" gives each job of a sweep a folder; "plain" sweeps without -m, and writes nothing.
    sweeps: Literal["runs", "plain", "never"] = "never"
    compares: bool = True  # a sweep of runs ends in tables of their scores

    @property
    def config(self) -> str:
        """The file in conf/. `fetch` shares `train`'s, so a sweep's command line serves both."""
        return "train" if self.name == "fetch" else self.name


def given_keys() -> set[str]:
    """The settings that the running job's command line names."""
    return set(map(key_of, HydraConfig.get().overrides.task))


def run_command(command: Command, arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(help_text(command.name, command.config, command.schema, command.help))
        return
    sweeping = any(map(_asks_for_sweep, arguments))
    if sweeping and command.sweeps == "never":
        raise KmhasError(f"{command.name} does not sweep; leave out -m")
    if command.sweeps == "plain":
        sweeping = True
        kept = (a for a in arguments if not a.startswith("hydra"))  # no launcher, no sweeper
        arguments = [*kept, "-m", *RUN_HERE]
    arguments = [part for argument in arguments for part in join_corpora(argument)]
    arguments = [quote_override(argument, sweeping) for argument in arguments]
    flags = [argument for argument in arguments if argument.startswith("-") and argument != "-m"]
    # Some of Hydra's flags take a value. Without them, every other argument must be an override.
    for override in filter(is_override if flags else "-m".__ne__, arguments):
        check_override(override, sweeping, command.name, command.schema, groups_of(command.config))
    ConfigStore.instance().store(f"{command.config}_schema", command.schema)
    sweeps.register_resolvers()
    try:
        with logging_to_stderr():
            arguments = with_stored_config(arguments, command.schema)
            if command.sweeps == "plain":
                with tempfile.TemporaryDirectory() as scratch:
                    _start(command, [*arguments, f"hydra.sweep.dir={quote(scratch)}"])
            elif sweeping:
                sweeps.sweep(
                    arguments, lambda arguments: _start(command, arguments), command.compares
                )
            else:
                _start(command, arguments)
    except (HydraException, OmegaConfBaseException) as error:
        raise KmhasError(_explain(error)) from error


def _asks_for_sweep(argument: str) -> bool:
    if argument.startswith("experiment="):
        return is_sweep(argument.partition("=")[2])
    return argument in ("-m", "--multirun", "hydra.mode=MULTIRUN")


def _start(command: Command, arguments: list[str]) -> None:
    mistakes: list[Exception] = []

    def job(composed: DictConfig) -> float | None:
        def run() -> float | None:
            return command.run(typed(composed, command.schema, given_keys()))

        runtime = HydraConfig.get()
        if runtime.mode == RunMode.MULTIRUN and command.sweeps == "runs":
            with logging_to_stderr():  # a launcher may run this in a new process
                return sweeps.run_job(composed, run)
        if runtime.run.dir != "." and composed.get("run_dir", "") is None:
            composed.run_dir = runtime.run.dir  # Hydra's own way to name the folder
        try:
            return run()
        except (KmhasError, OSError, ModuleNotFoundError, OmegaConfBaseException) as error:
            mistakes.append(error)  # if it passed through Hydra, Hydra would add a line of its own
            return None

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises errors, and does not print them
    # Hydra's parser wants the overrides all together.
    sys.argv = [f"kmhas {command.name}", *sorted(arguments, key=is_override)]
    # argparse refuses the help of Hydra 1.3's --shell-completion, which is not a string.
    with mock.patch.object(ArgumentParser, "_check_help", create=True):
        hydra.main(str(CONF), command.config, version_base="1.3")(job)()
    if mistakes:
        raise mistakes[0]


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException):
        group, _, wanted = str(error.missing_cfg_file).rpartition("/")
        if extra := PLUGIN_EXTRAS.get(plugin := wanted.partition("_")[0]):
            return f"this needs Hydra's {plugin} plugin: install kmhas with its [{extra}] extra"
        if error.options:
            return f"{group}={wanted} is not one of: {', '.join(error.options)}"
    lines = (str(part).strip().partition("\n")[0] for part in (error, error.__cause__) if part)
    return one_line(": ".join(dict.fromkeys(lines)))
