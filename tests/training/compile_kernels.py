"""Compile, with no GPU, every kernel that a fused step launches.

Each line printed is the target, the kernel, its shared memory, and the bytes that it spills.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from kmhas.training.dataset import Batch
from tests.model.test_packed import classifier
from tests.training.test_step import BATCHES, examples, make_step


def compiled_kernels(capability, precision, accumulate=1, **sizes):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps its kernels by device
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *args, **kwargs):
        kernel = run(function, *args, **kwargs | {"warmup": True})
        kernels[kernel.hash] = f"{function.fn.__module__}.{function.fn.__name__}", kernel

    triton.JITFunction.run = compile_only
    try:
        step = make_step(
            classifier("bert", 0.1, **sizes), examples(), "cpu", precision, accumulate, path="fused"
        )
        step(Batch(BATCHES[0], [0]), 1e-3)
    finally:
        triton.JITFunction.run = run
    return kernels.values()


def resources(kernel):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel").write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", f"{folder}/kernel"]
        return dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))


if __name__ == "__main__":
    for capability, precision, hidden_size, heads, accumulate in (
        (90, "bf16", 768, 12, 1),  # mBERT
        (80, "fp16", 256, 4, 2),  # KoELECTRA-small, whose heads take as much shared memory
        (80, "fp32", 384, 12, 1),  # MiniLM
    ):
        sizes = {"hidden_size": hidden_size, "num_attention_heads": heads}
        for name, kernel in compiled_kernels(capability, precision, accumulate, **sizes):
            print(capability, name, kernel.metadata.shared, resources(kernel)["STACK"])
