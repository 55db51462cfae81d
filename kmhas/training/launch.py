"""Setting up Accelerate for one job, in one process or in several."""

import itertools
import logging
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import psutil
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import broadcast_object_list, gather_object
from torch import Tensor

from kmhas.errors import KmhasError, Stopped, one_line
from kmhas.model import hardware
from kmhas.training.process_group import mark_desynchronized, track_collective

log = logging.getLogger(__name__)

_jobs_started = itertools.count()


@dataclass(frozen=True)
class World:
    """Where a job runs: its device and precision, and its place among the job's processes."""

    device: torch.device
    precision: str
    accelerator: Accelerator
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def dtype(self) -> torch.dtype:
        return hardware.DTYPES[self.precision]

    @property
    def description(self) -> str:
        return f"{hardware.describe(self.device)}, {self.precision}"

    def alone(self) -> "World":
        """This process, working by itself."""
        return replace(self, rank=0, size=1)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        with track_collective():
            return self.accelerator.reduce(tensor, "sum")

    def gather[T](self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        with track_collective():
            return gather_object([value])

    def map_shards[T, R](self, function: Callable[[list[T]], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to this rank's contiguous shard of `items`, and gather the results.

        Returns:
            One result for each non-empty shard, in order, on every rank.
        """
        start, end = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        results = self.gather([function(list(items[start:end]))] if start < end else [])
        return list(itertools.chain.from_iterable(results))

    def on_main[T](self, action: Callable[[], T]) -> T:
        """Run `action` in the main process, and give every process its result or its refusal."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except (KmhasError, OSError) as error:
                outcome = error
        if self.size > 1:
            with track_collective():
                (outcome,) = broadcast_object_list([outcome])
        if isinstance(outcome, KmhasError | OSError):
            raise outcome
        return outcome


@contextmanager
def launched(device_name: str, precision: str, timeout: int) -> Iterator[World]:
    """Start Accelerate afresh, and clear its state for a sweep's next job."""
    expected = expected_processes()  # first, as it sets the LOCAL_RANK that selects the GPU
    device = hardware.choose_device(device_name, cpu_option="train.device=cpu")
    precision = hardware.choose_precision(precision, device)
    logger = logging.getLogger("kmhas")
    level = logger.level
    with _own_accelerate_state():
        try:
            accelerator = Accelerator(
                # Without this, ranks on a CPU never join, and each trains alone.
                cpu=device.type == "cpu",
                mixed_precision="no" if precision == "fp32" else precision,
                kwargs_handlers=[InitProcessGroupKwargs(timeout=timedelta(seconds=timeout))],
            )
        except (RuntimeError, ValueError) as error:
            raise KmhasError(f"could not start {expected} processes: {one_line(error)}") from error
        rank, size = accelerator.process_index, accelerator.num_processes
        if size != expected:
            raise KmhasError(
                f"{expected} processes were asked for, but {size} joined; "
                "on CPUs, launch with torchrun"
            )
        world = World(accelerator.device, precision, accelerator, rank, size)
        try:
            if not world.is_main:
                logger.setLevel(logging.WARNING)
            processes = f", in {size} processes" if size > 1 else ""
            log.info("Running on %s%s", world.description, processes)
            if next(_jobs_started):  # the last job's; a traceback may have held it until now
                hardware.release_memory()
            hardware.keep_freed_memory()
            if device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
            yield world
        except Stopped:  # all ranks have agreed to stop
            raise
        except BaseException as error:
            mark_desynchronized()
            if isinstance(error, torch.OutOfMemoryError):
                raise KmhasError(
                    "the GPU is out of memory; raise train.accumulate, or lower train.batch_size"
                ) from error
            raise
        finally:
            logger.setLevel(level)


@contextmanager
def _own_accelerate_state() -> Iterator[None]:
    """Accelerate keeps one state a process, which an earlier job or a `Trainer` may have set."""
    shared = [kind._shared_state for kind in (AcceleratorState, PartialState, GradientState)]
    earlier = [dict(state) for state in shared]
    for state in shared:
        state.clear()
    try:
        yield
    finally:
        for state, content in zip(shared, earlier, strict=True):
            state.clear()
            state.update(content)


def _adopt_slurm_ranks() -> None:
    """srun and submitit number their tasks, but set none of the variables that torch reads."""
    env = os.environ
    tasks = env.get("SLURM_STEP_NUM_TASKS", "1")
    if tasks == "1" or "RANK" in env or _is_in_a_shell():
        return
    if "MASTER_ADDR" not in env and env.get("SLURM_STEP_NUM_NODES") != "1":
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        env["MASTER_ADDR"] = subprocess.check_output(listing, text=True).split()[0]
    env.setdefault("MASTER_ADDR", "127.0.0.1")
    env.setdefault("MASTER_PORT", str(20000 + int(env["SLURM_JOB_ID"]) % 10000))
    env.update(WORLD_SIZE=tasks, RANK=env["SLURM_PROCID"], LOCAL_RANK=env["SLURM_LOCALID"])
    # SLURM writes the tasks on each node as in 2(x3),1.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", tasks))
    by_node = [count for count, nodes in runs for _ in range(int(nodes or 1))]
    env["LOCAL_WORLD_SIZE"] = by_node[int(env.get("SLURM_NODEID", 0))]


def _is_in_a_shell() -> bool:
    """`srun --pty bash` gives its shell a step's variables, but no other task runs this command."""
    task = int(os.environ.get("SLURM_TASK_PID", 0))
    if "SLURM_PTY_PORT" not in os.environ or task == os.getpid():
        return False
    # An srun from within that shell passes the variable on, but its tasks have no terminal.
    return not psutil.pid_exists(task) or not task or psutil.Process(task).terminal() is not None


def expected_processes() -> int:
    """Under srun, this first sets the variables that torch reads."""
    _adopt_slurm_ranks()
    if "WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"])
    # On CPUs `accelerate launch` starts one process whatever it is asked, and leaves no sign.
    launcher = psutil.Process().parent() if "ACCELERATE_MIXED_PRECISION" in os.environ else None
    asked = launcher and re.search(r"--num.processes[= ](\d+)", " ".join(launcher.cmdline()))
    return int(asked[1]) if asked else 1
