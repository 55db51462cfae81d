"""Failures and sharded work in two ranks, which start as srun starts them: with no supervisor."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kmhas.training.process_group import track_collective
from tests.standins import ROOT, kmhas, report_of, scores_of, train_arguments
from tests.training.test_resume import free_port

# As under NCCL, closing the group blocks while a peer is in a collective.
BLOCKING_SHUTDOWN = """
import time, torch.distributed
torch.distributed.destroy_process_group = lambda: time.sleep(600)
"""
FAILURE_IN_RANK_1 = """
import os
from kmhas.training.step.step import TrainingStep
def raise_error(*_):
    raise OSError("disk failure")
if os.environ["RANK"] == "1":
    TrainingStep.__call__ = raise_error
"""
RUN_CLI = "from kmhas.commands.cli import main; main()"


def run_two_ranks(code, *arguments):
    """Return each rank's exit status and stderr."""
    environment = os.environ | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    logs, processes = [Path(f"rank-{rank}.log") for rank in range(2)], []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as stderr:
                ranks = {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                command = [sys.executable, "-c", code, *arguments]
                processes.append(subprocess.Popen(command, env=environment | ranks, stderr=stderr))
        statuses = [process.wait(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return statuses, [log.read_text("utf-8") for log in logs]


def test_failed_rank_prints_its_error_and_exits(encoder):
    code = BLOCKING_SHUTDOWN + FAILURE_IN_RANK_1 + RUN_CLI
    statuses, logs = run_two_ranks(code, *train_arguments(encoder, "run", "data.limit=40"))
    assert statuses == [1, 1]
    assert "error: disk failure" in logs[1]
    assert "another process has exited" in logs[0]


def test_failed_rank_exits_from_python_api(encoder):
    call = f"import kmhas; kmhas.train('sample', {str(encoder)!r}, limit=40, device='cpu')"
    statuses, logs = run_two_ranks(BLOCKING_SHUTDOWN + FAILURE_IN_RANK_1 + call)
    assert statuses == [1, 1]
    assert "OSError: disk failure" in logs[1]


def test_failure_in_one_rank_ends_sweep(encoder):
    arguments = train_arguments(encoder, "sweep", "data.limit=40", "seed=1,2", "-m")
    statuses, logs = run_two_ranks(BLOCKING_SHUTDOWN + FAILURE_IN_RANK_1 + RUN_CLI, *arguments)
    assert statuses == [1, 1]
    assert "failed in rank 1" in logs[1]
    (job_directory,) = Path("sweep").glob("auto_*")
    assert (job_directory / "failure.txt").read_text() == "disk failure\n"


def test_failure_in_all_ranks_continues_sweep(encoder):
    arguments = train_arguments(encoder, "sweep", "data.limit=40", "train.lr=1e30,1e-3", "-m")
    statuses, _ = run_two_ranks(RUN_CLI, *arguments)
    assert statuses == [1, 1]
    (failure,) = Path("sweep").glob("*/failure.txt")
    assert "not finite" in failure.read_text()
    (report,) = Path("sweep").glob("*/report.json")
    assert report_of(report.parent)["speed"]["processes"] == 2


def test_invalid_job_waits_for_previous_report(encoder):
    slow_report = """
import time
from kmhas.training import process_group, stages
process_group.JOB_END_TIMEOUT_SECONDS = 2
write_report = stages.write_report
stages.write_report = lambda *arguments: time.sleep(4) or write_report(*arguments)
"""
    arguments = train_arguments(encoder, "sweep", "data.limit=40", "train.lr=1e-3,-1,2e-3", "-m")
    run_two_ranks(slow_report + RUN_CLI, *arguments)
    assert len(list(Path("sweep").glob("*/report.json"))) == 2
    assert len(list(Path("sweep").glob("*/failure.txt"))) == 1


def test_device_error_is_not_attributed_to_peer():
    with pytest.raises(torch.AcceleratorError), track_collective():
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


def test_distill_shards_teacher_scoring(run):
    arguments = ["distill", f"checkpoint={run}", "layers=1", "ngrams=true", "train.epochs=1"]
    arguments += ["train.device=cpu", "train.precision=fp32"]
    kmhas(*arguments, "run_dir=one")
    count_rows = """
import sys
from kmhas.inference.predictor import Predictor
score = Predictor.scores
Predictor.scores = lambda self, texts: (print("rows", len(texts), file=sys.stderr), score(self, texts))[1]
"""  # noqa: E501
    statuses, logs = run_two_ranks(count_rows + RUN_CLI, *arguments, "run_dir=two")
    assert statuses == [0, 0]
    shard_sizes = [int(log.partition("rows ")[2].split()[0]) for log in logs]
    assert shard_sizes[0] == pytest.approx(shard_sizes[1], abs=1)
    torch.testing.assert_close(scores_of(Path("two")), scores_of(Path("one")), atol=1e-4, rtol=0)
