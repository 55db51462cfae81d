"""Devices and processes."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from benchmarks import harness, peer
from kmhas import KmhasError, load
from kmhas.model import hardware
from kmhas.training.launch import World, expected_processes, launched
from tests.frozen.test_frozen import V1
from tests.standins import ROOT, refusal, run_config, train, train_arguments
from tests.training.test_resume import free_port


@pytest.fixture
def old_driver(monkeypatch):
    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("sign", ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "nvidia-smi"])
def test_a_gpu_that_torch_cannot_see_stops_the_run(
    encoder, tmp_path, monkeypatch, old_driver, sign
):
    if sign == "nvidia-smi":
        (tmp_path / sign).write_text("#!/bin/sh\necho 'GPU 0: Tesla V100'\n")
        (tmp_path / sign).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    else:
        monkeypatch.setenv(sign, "0")
    message = refusal(*train_arguments(encoder, tmp_path / "run", "train.device=auto"))
    assert "too old" in message
    assert "'torch==2.14.*' --index-url https://download.pytorch.org/whl/cu126" in message
    assert not (tmp_path / "run").exists()


def test_a_gpu_without_kernels_stops_the_run(encoder, tmp_path, monkeypatch):
    def no_kernels(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernels)
    message = refusal(*train_arguments(encoder, tmp_path, "train.device=auto"))
    assert "no kernel image" in message and "cu126" in message


def test_hiding_the_gpus_is_a_choice_of_the_cpu(old_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert hardware.choose_device("auto", "train.device=cpu").type == "cpu"


def test_the_first_log_line_names_device_and_precision(encoder, tmp_path, capsys):
    train(encoder, tmp_path, "data.limit=40")
    first = capsys.readouterr().err.splitlines()[0]
    assert first.startswith("Running on CPU") and first.endswith("fp32")


def test_the_process_group_is_closed(tmp_path):
    (tmp_path / "job.py").write_text(
        "from kmhas.commands.cli import main; import torch.distributed as group\n"
        "main(['baseline', 'method=nb-bow', 'data=sample', 'run_dir=run'])\n"
        "assert not group.is_initialized()"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    done = subprocess.run(
        [*torchrun, *address, "job.py"], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert done.returncode == 0


def test_slurm_steps_are_given_the_job_s_cpus():
    script = f"source {ROOT}/slurm/requeue.sh; printenv SRUN_CPUS_PER_TASK"
    environment = os.environ | {"SLURM_CPUS_PER_TASK": "6"}
    assert subprocess.check_output(["bash", "-c", script], env=environment) == b"6\n"


def test_onnx_names_the_device_that_it_really_uses(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    session, cpu = onnxruntime.InferenceSession, ["CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda path, *_, **__: session(path, providers=cpu)
    )
    assert load(V1 / "onnx").about().device == "ONNX Runtime on cpu"
    with pytest.raises(KmhasError, match="could not start CUDA"):
        load(V1 / "onnx", device="cuda")


def test_the_benchmark_gives_trainer_one_gpu_and_a_precision_that_it_has(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(hardware, "choose_device", lambda _: SimpleNamespace(type="cuda"))
    assert peer.trainer_settings("bf16") == {"fp16": True}
    code = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    harness.timed(["-c", code], tmp_path / "log", tmp_path)
    assert (tmp_path / "log").read_text() == "3\n"


def test_kcelectra_comes_from_its_author_s_current_repository():
    encoder = run_config("encoder=kcelectra").encoder
    assert (encoder.source, encoder.revision) == ("beomi/KcELECTRA-base", "v2022")


STEP = {"SLURM_STEP_NUM_TASKS": "7", "SLURM_JOB_ID": "5", "SLURM_PROCID": "6", "SLURM_LOCALID": "0"}


@pytest.fixture
def slurm_step(monkeypatch):
    monkeypatch.setattr(os, "environ", STEP | {"PATH": "/nowhere"})
    return os.environ


@pytest.mark.parametrize("known", [{"MASTER_ADDR": "node"}, {"SLURM_STEP_NUM_NODES": "1"}])
def test_a_task_knows_its_node_s_size_and_needs_no_scontrol(slurm_step, known):
    slurm_step |= known | {"SLURM_STEP_TASKS_PER_NODE": "2(x3),1", "SLURM_NODEID": "3"}
    assert (expected_processes(), slurm_step["LOCAL_WORLD_SIZE"]) == (7, "1")


@pytest.mark.parametrize(("terminal", "processes"), [("/dev/pts/0", 1), (None, 7)])
def test_an_interactive_shell_s_command_is_one_process(
    slurm_step, monkeypatch, terminal, processes
):
    slurm_step |= {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getppid()), "MASTER_ADDR": "a"}
    monkeypatch.setattr("psutil.Process.terminal", lambda _: terminal)
    assert expected_processes() == processes


def test_srun_task_probes_its_local_gpu(slurm_step, monkeypatch):
    def record_device(*_, device):
        probed_devices.append(device)
        raise RuntimeError("no kernel image is available")

    probed_devices = []
    slurm_step |= {"MASTER_ADDR": "127.0.0.1", "SLURM_LOCALID": "2"}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "ones", record_device)
    with pytest.raises(KmhasError, match="no kernel image"), launched("cuda", "auto", timeout=1):
        pass
    assert probed_devices == ["cuda:2"]


def test_a_search_in_several_processes_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "trials of its own" in refusal("train", "-m", "hydra/sweeper=search")


def test_processes_with_different_settings_are_refused(encoder, monkeypatch):
    def gather(_, own):
        return [own, replace(own, settings=own.settings | {"train.lr": 1})]

    monkeypatch.setattr(World, "gather", gather)
    assert "another process holds a different run (train.lr" in refusal(
        *train_arguments(encoder, "run")
    )
