"""Hydra multirun: a folder a job, failures that stay within their job, and a table at the end."""

import logging
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from kmhas import jobs
from kmhas.commands.overrides import fixed_keys, is_override, key_of, quote, swept_part
from kmhas.config import SIX_METRICS
from kmhas.config.commands import CompareConfig
from kmhas.errors import KmhasError, Regression, SweepAborted, one_line

log = logging.getLogger(__name__)


class JobFailed(KmhasError):
    pass


def register_resolvers() -> None:
    def job_name(fixed: Any, overrides: Any, *, _root_: Any) -> str:
        if "checkpoint" in _root_:
            seed = f"_seed{_root_.seed}" if "seed" in _root_ else ""
            return f"{_root_.data.name}{swept_part(fixed, overrides)}{seed}"
        model = _root_.method if "method" in _root_ else _root_.encoder.name
        recipe = f"_{_root_.recipe.name}" if "recipe" in _root_ and "encoder" in _root_ else ""
        return f"{model}_{_root_.data.name}{recipe}{swept_part(fixed, overrides)}_seed{_root_.seed}"

    def direction(metric: str) -> str:
        return "minimize" if metric.endswith("loss") else "maximize"

    OmegaConf.register_new_resolver("direction", direction, replace=True)
    OmegaConf.register_new_resolver("job_name", job_name, replace=True)
    OmegaConf.register_new_resolver("gpu_count", lambda: len(_visible_gpus()), replace=True)


def sweep(arguments: list[str], start: Callable[[list[str]], None], compares: bool) -> None:
    """Run a multirun through `start`, with `run_dir` as the folder that holds its jobs."""
    overrides = list(filter(is_override, arguments))
    searches = any(o in ("hydra/sweeper=search", "hydra/sweeper=optuna") for o in overrides)
    if searches and _shares_the_sweep():
        raise KmhasError(
            "each process would draw trials of its own; start a search in one process, and let "
            "hydra/launcher run its jobs"
        )
    named = [o for o in overrides if o.startswith(("run_dir=", "hydra.sweep.dir="))]
    folder = Path("runs", time.strftime("%Y-%m-%d_%H-%M-%S_sweep"))
    if named:
        given = OverridesParser.create().parse_override(named[-1])
        if given.is_sweep_override() or "${" in named[-1]:
            raise KmhasError("in a sweep, run_dir is the one plain folder that holds all its jobs")
        folder = Path(str(given.value())).expanduser()
    record = folder / "multirun.yaml"  # Hydra replaces it without asking
    if record.exists() and not record.read_bytes().startswith(b"hydra:"):
        raise KmhasError(f"{record} is not from a sweep; choose another run_dir")
    fixed = ",".join(map(quote, fixed_keys(overrides)))
    settings = [
        f"hydra.sweep.dir={quote(str(folder.absolute()))}",
        f"hydra.job.config.override_dirname.exclude_keys=[{fixed}]",
    ]
    failure: KmhasError | None = None
    from kmhas.preprocessing_cache import retain_cache

    try:
        with retain_cache(folder):
            start([*(argument for argument in arguments if argument not in named), *settings])
    except (JobFailed, Regression) as error:
        failure = error
    except Exception as error:  # a launcher lost a job, or a sweeper has no trial that finished
        if isinstance(error, HydraException) or not any(folder.glob("*/")):
            raise  # a mistake in the command
        failure = JobFailed(f"the sweep ended early ({one_line(error)[:300]}); run it again")
    if compares and os.environ.get("RANK", "0") == "0" and folder.is_dir():
        from filelock import FileLock

        metrics = (
            o.partition("=")[2] for o in reversed(overrides) if key_of(o) == "train.select_by"
        )
        metric = next(filter(SIX_METRICS.__contains__, metrics), "f1_macro")
        with FileLock(folder / ".comparison.lock"):  # an array's tasks may end together
            try:
                jobs.compare(
                    CompareConfig(runs=str(folder), output=None, metric=metric, overwrite=False)
                )
            except KmhasError as error:
                log.warning("The tables are not written. `kmhas compare` says: %s", error)
    if failure:
        raise failure


def _shares_the_sweep() -> bool:
    from kmhas.training.launch import expected_processes

    return expected_processes() > 1


def run_job(composed: DictConfig, job: Callable[[], float | None]) -> float | None:
    from kmhas.files import write_text
    from kmhas.preprocessing_cache import activate_cache
    from kmhas.runs.folder import FAILURE_FILE

    folder = Path(HydraConfig.get().runtime.output_dir)
    (folder / FAILURE_FILE).unlink(missing_ok=True)
    composed.run_dir = str(folder)
    log.info("Job %s", folder.name)
    launcher = HydraConfig.get().runtime.choices["hydra/launcher"]
    holder = composed.get("train", composed)  # evaluate has its device at the top
    if launcher in ("slurm", "local_gpus") and holder.device == "auto":
        holder.device = "cuda"  # so that a node with broken CUDA fails at once
    try:
        if launcher == "local_gpus":
            _claim_gpu(folder.parent)
        with activate_cache(Path(HydraConfig.get().sweep.dir)):
            score = job()
    except Regression:  # a verdict, and no failure
        raise
    except Exception as error:
        expected = isinstance(error, KmhasError | OSError)
        cause = one_line(error) if expected else f"{type(error).__name__}: {one_line(error)}"
        details = "" if expected else traceback.format_exc()
    else:
        _end_job(launcher, failed=False)
        return score
    log.warning("Job %s failed: %s", folder.name, cause)
    if not (folder / FAILURE_FILE).exists():  # the first rank to fail has the root cause
        write_text(folder / FAILURE_FILE, f"{cause}\n{details}")
    if not _end_job(launcher, failed=True):
        raise SweepAborted(
            f"error: job {folder.name} failed in rank {os.environ.get('RANK')}, which ends the "
            f"sweep; run the same command to continue it: {cause}"
        )
    # Hydra keeps the error, and the original's traceback would keep the job's tensors alive.
    raise JobFailed(f"job {folder.name} failed: {cause}")


def _end_job(launcher: str, failed: bool) -> bool:
    """Return whether this rank may start the next job. Other launchers' jobs share no group."""
    process_group = sys.modules.get("kmhas.training.process_group")
    return launcher != "basic" or not process_group or process_group.end_sweep_job(failed)


def _visible_gpus() -> list[str]:
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return listed.split(",")
    import torch

    if not torch.cuda.device_count():  # which does not start CUDA, so the choice can still narrow
        raise KmhasError("hydra/launcher=local_gpus found no GPU")
    return [str(index) for index in range(torch.cuda.device_count())]


_held_gpu: list[Any] = []  # a worker process keeps its lock, and its GPU, from job to job


def _claim_gpu(sweep_folder: Path) -> None:
    from filelock import FileLock, Timeout

    if _held_gpu:
        return
    for gpu in _visible_gpus():
        lock = FileLock(sweep_folder / f".gpu-{platform.node()}-{gpu}.lock")
        with suppress(Timeout):
            _held_gpu.append(lock.acquire(blocking=False))
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
            log.info("This worker runs on GPU %s", gpu)
            return
    raise KmhasError("every GPU is taken: hydra.launcher.n_jobs is more than there are GPUs")
