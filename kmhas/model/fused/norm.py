"""Dropout, the residual and LayerNorm, as one kernel each way.

The result is written twice: in fp32 for the next residual, and in the matmuls' dtype for the next
linear layer. So no kernel is spent on a cast, or on adding the two gradients that come back.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from kmhas.model.fused.dropout import dropout_factors
from kmhas.model.fused.streams import SideStreams

VALUES_A_PROGRAM = 2048
SUMMED_ROWS, SUMMED_COLUMNS = tl.constexpr(256), tl.constexpr(16)

# Else Triton would compile a kernel again whenever one of these is a multiple of 16.
_jit = triton.jit(do_not_specialize=["tokens"], do_not_specialize_on_alignment=["seed"])


@triton.jit
def _places(rows: tl.tensor, columns: tl.tensor, tokens: int, SIZE: tl.constexpr) -> tuple:
    """Where these cells of a [tokens, SIZE] matrix lie, and which of them exist."""
    places = rows[:, None].to(tl.int64) * SIZE + columns[None, :]
    return places, (rows[:, None] < tokens) & (columns[None, :] < SIZE)


@triton.jit
def _load(matrix: tl.tensor, places: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(matrix + places, inside, 0.0).to(tl.float32)


@_jit
def _forward(
    values: tl.tensor, residual: tl.tensor, weight: tl.tensor, bias: tl.tensor, seed: tl.tensor,
    full: tl.tensor, half: tl.tensor, normed: tl.tensor, inverse_stds: tl.tensor,
    tokens: int, rate: float, eps: float,
    SIZE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    places, inside = _places(rows, columns, tokens, SIZE)
    x = _load(values, places, inside) * dropout_factors(seed, places, rate)
    x += _load(residual, places, inside)
    x = tl.where(inside, x - tl.sum(x, 1)[:, None] / SIZE, 0.0)
    inverse_std = tl.rsqrt(tl.sum(x * x, 1) / SIZE + eps)
    x *= inverse_std[:, None]
    tl.store(inverse_stds + rows, inverse_std, rows < tokens)
    tl.store(normed + places, x, inside)
    x *= _load(weight, columns, columns < SIZE)[None, :]
    x += _load(bias, columns, columns < SIZE)[None, :]
    tl.store(full + places, x, inside)
    tl.store(half + places, x, inside)


@_jit
def _backward(
    d_full: tl.tensor, d_half: tl.tensor, normed: tl.tensor, inverse_stds: tl.tensor,
    weight: tl.tensor, seed: tl.tensor, d_values: tl.tensor, d_residual: tl.tensor,
    tokens: int, rate: float,
    SIZE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    places, inside = _places(rows, columns, tokens, SIZE)
    x = _load(normed, places, inside)
    d = _load(d_full, places, inside) + _load(d_half, places, inside)
    d *= _load(weight, columns, columns < SIZE)[None, :]
    d -= (tl.sum(d, 1)[:, None] + x * tl.sum(d * x, 1)[:, None]) / SIZE
    d *= _load(inverse_stds, rows, rows < tokens)[:, None]
    tl.store(d_residual + places, d, inside)
    tl.store(d_values + places, d * dropout_factors(seed, places, rate), inside)


@_jit
def _parameter_gradients(
    d_full: tl.tensor, d_half: tl.tensor, normed: tl.tensor, d_weight: tl.tensor, d_bias: tl.tensor,
    tokens: int, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(0) * SUMMED_COLUMNS + tl.arange(0, SUMMED_COLUMNS)
    weight_sums = tl.zeros((SUMMED_ROWS, SUMMED_COLUMNS), tl.float32)
    bias_sums = tl.zeros((SUMMED_ROWS, SUMMED_COLUMNS), tl.float32)
    first = 0
    while first < tokens:  # Triton's interpreter cannot take a `range` of an argument
        places, inside = _places(first + tl.arange(0, SUMMED_ROWS), columns, tokens, SIZE)
        d = _load(d_full, places, inside) + _load(d_half, places, inside)
        weight_sums += d * _load(normed, places, inside)
        bias_sums += d
        first += SUMMED_ROWS
    tl.store(d_weight + columns, tl.sum(weight_sums, 0), columns < SIZE)
    tl.store(d_bias + columns, tl.sum(bias_sums, 0), columns < SIZE)


def _launch_by_rows(kernel: Any, matrix: Tensor, *arguments: Any, **scalars: float) -> None:
    tokens, size = matrix.shape
    columns = triton.next_power_of_2(size)
    rows = max(1, VALUES_A_PROGRAM // columns)
    kernel[(triton.cdiv(tokens, rows),)](
        matrix, *arguments, tokens, **scalars, SIZE=size, ROWS=rows, COLUMNS=columns
    )


class _AddAndNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, seed: Tensor,
        rate: float, eps: float, streams: SideStreams,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        full, half, normed = map(torch.empty_like, (residual, values, values))
        inverse_stds = residual.new_empty(len(residual))
        inputs, outputs = (values, residual, weight, bias, seed), (full, half, normed, inverse_stds)
        _launch_by_rows(_forward, *inputs, *outputs, rate=rate, eps=eps)
        ctx.save_for_backward(normed, inverse_stds, weight, seed)
        ctx.d_parameters, ctx.rate, ctx.streams = (weight.grad, bias.grad), rate, streams
        return full, half

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        d_full, d_half = (gradient.contiguous() for gradient in gradients)
        normed, (tokens, size) = ctx.saved_tensors[0], d_full.shape
        with ctx.streams.fork(d_full, d_half, normed):
            _parameter_gradients[(triton.cdiv(size, SUMMED_COLUMNS.value),)](
                d_full, d_half, normed, *ctx.d_parameters, tokens, size, num_warps=8
            )
        d_inputs = torch.empty_like(d_half), torch.empty_like(d_full)
        _launch_by_rows(_backward, d_full, d_half, *ctx.saved_tensors, *d_inputs, rate=ctx.rate)
        return *d_inputs, *ctx.d_parameters, None, None, None, None


def add_and_norm(
    norm: nn.LayerNorm,
    values: Tensor,
    residual: Tensor,
    seed: Tensor,
    rate: float,
    streams: SideStreams,
) -> tuple[Tensor, Tensor]:
    """`norm(residual + dropout(values))`, in fp32 and in the dtype of `values`."""
    return _AddAndNorm.apply(
        values, residual, norm.weight, norm.bias, seed, float(rate), norm.eps, streams
    )
