"""The shipped scripts on a real SLURM, whose GPUs are make-believe: `make test-slurm`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.commands.test_sweeps import table_of
from tests.standins import QUICK, ROOT, report_of, spawn

pytestmark = pytest.mark.skipif(
    "KMHAS_TEST_SLURM" not in os.environ, reason="needs make test-slurm"
)
LONG = "train.epochs=60"  # long enough to be interrupted


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    (tmp_path / "slurm").symlink_to(ROOT / "slurm")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")


def output(*command):
    return subprocess.check_output(command, text=True).strip()


def submit(script, encoder, *overrides, options=()):
    settings = (f"encoder.source={encoder}", *QUICK, *overrides)
    return output("sbatch", "--parsable", *options, f"slurm/{script}.sbatch", *settings)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, [p.read_text() for p in Path().glob("slurm-*.out")]
        time.sleep(0.3)


def queue_is_empty():
    # A requeued job would otherwise wait for two minutes.
    for line in output("squeue", "--noheader", "--array", "--format=%i %r").splitlines():
        if line.endswith("BeginTime"):
            subprocess.run(["scontrol", "update", f"JobId={line.split()[0]}", "StartTime=now"])
    return not output("squeue", "--noheader")


def is_training(run):
    return (run / "log.jsonl").exists() and (run / "log.jsonl").stat().st_size


@pytest.mark.parametrize(
    ("script", "options", "processes"),
    [("one_gpu", [], 1), ("multi_node", ["--nodes=1", "--ntasks-per-node=2", "--gres=gpu:2"], 2)],
)
def test_a_warned_job_saves_is_requeued_and_finishes(encoder, script, options, processes):
    job = submit(script, encoder, LONG, options=options)
    run = Path(f"runs/job-{job}")
    wait_until(lambda: is_training(run))
    output("scancel", "--batch", "--signal=USR1", job)
    wait_until(queue_is_empty)
    assert "Restarts=1" in output("scontrol", "show", "job", job)
    report = report_of(run)
    assert len(report["resumed_from"]) == 1 and report["speed"]["processes"] == processes


def test_a_step_gets_all_of_the_job_s_cpus():
    script = (
        "source slurm/requeue.sh; run_or_requeue printenv SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK"
    )
    output("sbatch", "--wait", "--cpus-per-task=2", "--output=cpus", f"--wrap=bash -c '{script}'")
    assert Path("cpus").read_text().split() == ["2", "2"]


def test_a_cancelled_job_saves_and_stays_cancelled(encoder):
    job = submit("one_gpu", encoder, LONG)
    wait_until(lambda: is_training(Path(f"runs/job-{job}")))
    output("scancel", job)
    wait_until(queue_is_empty)
    assert Path(f"runs/job-{job}/resume.safetensors").exists()


def test_a_node_with_no_working_gpu_fails_at_once():
    job = output("sbatch", "--parsable", "slurm/one_gpu.sbatch", "data=sample")
    wait_until(queue_is_empty)
    assert "sees no GPU" in Path(f"slurm-{job}.out").read_text()
    assert "JobState=FAILED" in output("scontrol", "show", "job", job)


def test_an_array_requeues_only_the_warned_task_and_ends_in_one_table(encoder):
    job = submit("encoder_array", encoder, "train.epochs=20", options=["--array=0-1"])
    wait_until(lambda: is_training(Path(f"runs/array-{job}/kobert_sample_default_seed1")))
    output("scancel", "--batch", "--signal=USR1", f"{job}_1")  # which has the array's own id
    wait_until(queue_is_empty)
    assert "Restarts=0" in output("scontrol", "show", "job", f"{job}_0")
    assert "Restarts=1" in output("scontrol", "show", "job", f"{job}_1")
    rows = table_of(Path(f"runs/array-{job}"))
    assert {row["model"]: row["seeds"] for row in rows} == {"kobert": "3", "koelectra": "3"}


def test_a_submitit_sweep_saves_before_it_requeues(encoder):
    arguments = ("-m", "hydra/launcher=slurm", f"encoder.source={encoder}", *QUICK, LONG)
    sweep = spawn("train", *arguments, "seed=1,2", "run_dir=sweep")
    first = Path("sweep/koelectra_sample_default_seed1")
    wait_until(lambda: is_training(first))
    output("scancel", "--signal=USR2", f"{output('squeue', '-h', '-o', '%F').split()[0]}_0")
    wait_until(queue_is_empty)
    assert sweep.wait(timeout=120) == 0
    assert len(report_of(first)["resumed_from"]) == 1 and table_of(Path("sweep"))[0]["seeds"] == "2"
