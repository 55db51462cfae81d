"""Choosing the device and the precision that the machine is good at."""

import ctypes
import gc
import logging
import os
import platform
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

from kmhas.config import DEVICES, PRECISIONS, check_choice
from kmhas.errors import KmhasError, one_line

log = logging.getLogger(__name__)

# PyPI's builds need driver 580, and have no kernels for V100. These are the last for each CUDA.
INSTALL_HINT = (
    "For a driver older than 580 or for a V100, run: pip install --force-reinstall 'torch==2.14.*' "
    "--index-url https://download.pytorch.org/whl/cu126 (for a Blackwell GPU on driver 570, "
    "'torch==2.11.*' from cu128)"
)
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def choose_device(wanted: str, cpu_option: str | None = None) -> torch.device:
    """With `cpu_option`, a GPU that torch cannot use is an error that names that way out."""
    check_choice("device", wanted, DEVICES)
    if wanted == "cpu":
        return torch.device("cpu")
    fault = _cuda_fault()
    if fault is None:
        return torch.device("cuda")
    if _has_nvidia_gpu():
        problem = f"there is an NVIDIA GPU, but torch {torch.__version__} {fault}. {INSTALL_HINT}"
        if cpu_option or wanted == "cuda":
            raise KmhasError(f"{problem}. To use the CPU, pass {cpu_option or 'device=cpu'}")
        log.warning("Using the CPU: %s", problem)
    elif wanted == "cuda":
        raise KmhasError(f"device=cuda was asked for, but torch {torch.__version__} {fault}")
    return torch.device("cpu")


def _cuda_fault() -> str | None:
    """Why torch cannot compute on a GPU; None if it can."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        if not torch.cuda.is_available():  # under an old driver this only warns
            return "sees no GPU" + "".join(f" ({one_line(w.message)[:150]})" for w in warned[:1])
        try:  # a GPU that this build has no kernels for still counts as available
            own_gpu = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
            torch.ones(1, device=f"cuda:{own_gpu}").add(1).item()
        except Exception as error:
            return f"cannot run on the GPU ({one_line(error)[:100]})"
    return None


def _has_nvidia_gpu() -> bool:
    """Whether this job was given one. It asks the scheduler and the driver, not torch."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return visible not in ("", "-1", "NoDevFiles")
    if any(map(os.environ.get, ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))):
        return True
    if "SLURM_JOB_ID" in os.environ:  # the node's GPUs belong to other jobs
        return False
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    smi = shutil.which("nvidia-smi")  # Windows and WSL have no device files
    return smi is not None and subprocess.run([smi, "-L"], capture_output=True).returncode == 0


def choose_precision(wanted: str, device: torch.device) -> str:
    check_choice("precision", wanted, PRECISIONS)
    if device.type == "cuda":
        # is_bf16_supported() also counts emulation, which is slower than fp32.
        major, _ = torch.cuda.get_device_capability(device)
        native = [name for name, oldest in (("bf16", 8), ("fp16", 7)) if major >= oldest]
    else:
        native = ["bf16"] if torch.cpu._is_avx512_bf16_supported() else []
    native.append("fp32")
    if wanted != "auto" and wanted not in native:
        raise KmhasError(f"this {device.type} has no {wanted}; use precision={' or '.join(native)}")
    return native[0] if wanted == "auto" else wanted


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    # A captured graph must not keep casts cached from outside it.
    lowered = dtype != torch.float32
    return torch.autocast(device.type, dtype if lowered else None, lowered, cache_enabled=False)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({platform.machine()}, {torch.get_num_threads()} threads)"


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor, only to fault its pages in again next step."""
    if _GLIBC:
        trim_threshold, mmap_threshold = -1, -3
        _GLIBC.mallopt(mmap_threshold, 32 << 20)
        _GLIBC.mallopt(trim_threshold, (2 << 30) - 1)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
