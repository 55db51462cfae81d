"""The least time that a training step could take on this machine."""

from pathlib import Path

import torch
from torch.utils.benchmark import Timer
from transformers import AutoConfig

from kmhas.model import hardware

ADAMW_BYTES = 28  # for each weight: reads a gradient and three states, writes those and a copy


def _seconds(statement: str, **tensors: torch.Tensor) -> float:
    timer = Timer(statement, globals=tensors, num_threads=torch.get_num_threads())
    return min(timer.blocked_autorange(min_run_time=0.5).times)


def floor(encoder: Path, tokens: float) -> tuple[float, str]:
    """Milliseconds for the layers' matmuls on `tokens` and one AdamW pass; and the rates used."""
    device = hardware.choose_device("auto")
    dtype = hardware.DTYPES[hardware.choose_precision("auto", device)]
    side = 8192 if device.type == "cuda" else 1536
    square = torch.randn(side, side, device=device).to(dtype)
    flops = 2 * side**3 / _seconds("a @ a", a=square)
    block = torch.ones(1 << 27, device=device)
    bandwidth = 2 * block.nbytes / _seconds("a.mul_(1)", a=block)
    config = AutoConfig.from_pretrained(encoder)
    hidden = config.hidden_size
    weights = config.num_hidden_layers * (4 * hidden + 2 * config.intermediate_size) * hidden
    seconds = 6 * weights * tokens / flops + ADAMW_BYTES * weights / bandwidth
    return 1000 * seconds, f"{flops / 1e12:.2f} TFLOP/s, {bandwidth / 1e9:.0f} GB/s"
