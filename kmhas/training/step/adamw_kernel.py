"""Clipping, AdamW and the cast to the working weights, in one pass over flat buffers on a GPU."""

import math

import triton
import triton.language as tl
from torch import Tensor

from kmhas.training.step import optimizer
from kmhas.training.step.optimizer import Flat

BLOCK, EPS = tl.constexpr(optimizer.BLOCK), tl.constexpr(optimizer.EPS)
BETA1, BETA2 = map(tl.constexpr, optimizer.BETAS)
LOG_BETA1, LOG_BETA2 = (tl.constexpr(math.log(beta)) for beta in optimizer.BETAS)


@triton.jit
def _adamw(
    masters: tl.tensor, means: tl.tensor, squares: tl.tensor, working: tl.tensor,
    gradients: tl.tensor, base_lr: tl.tensor, steps: tl.tensor, divisor: tl.tensor,
    overflowed: tl.tensor, lr_factor: float, weight_decay: float,
) -> None:  # fmt: skip
    if tl.load(overflowed) == 0:
        places = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
        lr, step = tl.load(base_lr) * lr_factor, tl.load(steps)
        gradient = tl.load(gradients + places).to(tl.float32) / tl.load(divisor)
        mean = BETA1 * tl.load(means + places) + (1 - BETA1) * gradient
        square = BETA2 * tl.load(squares + places) + (1 - BETA2) * gradient * gradient
        spread = tl.sqrt(square / (1 - tl.exp(step * LOG_BETA2))) + EPS
        weight = tl.load(masters + places) * (1 - lr * weight_decay)
        weight -= lr / (1 - tl.exp(step * LOG_BETA1)) * mean / spread
        tl.store(masters + places, weight)
        tl.store(means + places, mean)
        tl.store(squares + places, square)
        if working.dtype != masters.dtype:
            tl.store(working + places, weight)


def triton_adamw(
    flat: Flat, gradient: Tensor, lr: Tensor, steps: Tensor, divisor: Tensor, overflowed: Tensor
) -> None:
    """What `torch_adamw` does."""
    buffers = flat.master, flat.mean, flat.square, flat.working, gradient
    rates = float(flat.lr_factor), float(flat.weight_decay)
    _adamw[(len(gradient) // BLOCK.value,)](
        *buffers, lr, steps, divisor, overflowed, *rates, num_warps=8
    )
