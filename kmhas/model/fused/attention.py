"""Attention within each sequence of packed rows, as one kernel each way.

It is FlashAttention's tiling (Dao et al. 2022), with the segment numbers for a mask. A slot is a
token's place in the flattened rows, and a row's width is a multiple of the tile's.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kmhas.model.fused.dropout import dropout_factors

HALF_TILE, FP32_TILE = 64, 16  # fp32 has no tensor cores, and a larger tile would spill registers
MASKED = tl.constexpr(-1e30)  # finite, so that a tile that is all masked gives no NaN
NARROWEST_DOT = 16

_jit = triton.jit(do_not_specialize_on_alignment=["seed"])


@triton.jit
def _places(
    slots: tl.tensor, head: int, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr
) -> tuple:
    """Where one head's columns lie in a [slots, HEADS * SIZE] matrix, and which of them exist."""
    columns = tl.arange(0, PADDED)[None, :]
    return (slots[:, None].to(tl.int64) * HEADS + head) * SIZE + columns, columns < SIZE


@triton.jit
def _load(
    matrix: tl.tensor, slots: tl.tensor, head: int,
    HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    places, inside = _places(slots, head, HEADS, SIZE, PADDED)
    return tl.load(matrix + places, inside, 0.0)


@triton.jit
def _store(
    matrix: tl.tensor, slots: tl.tensor, head: int, values: tl.tensor,
    HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    places, inside = _places(slots, head, HEADS, SIZE, PADDED)
    tl.store(matrix + places, values, inside)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    # The precision matters only in fp32, which would otherwise be rounded to TF32.
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _tile(
    qkv: tl.tensor, segments: tl.tensor, seed: tl.tensor, rate: float,
    queries: tl.tensor, keys: tl.tensor, head: int,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> tuple:  # fmt: skip
    """For these slots: q, k and v; and the scores and dropout's factors, [queries, keys]."""
    q = _load(qkv, queries, head, 3 * HEADS, SIZE, PADDED)
    k = _load(qkv, keys, HEADS + head, 3 * HEADS, SIZE, PADDED)
    v = _load(qkv, keys, 2 * HEADS + head, 3 * HEADS, SIZE, PADDED)
    own, others = tl.load(segments + queries).to(tl.int32), tl.load(segments + keys).to(tl.int32)
    scores = tl.where(own[:, None] == others[None, :], _dot(q, tl.trans(k)) * SIZE**-0.5, MASKED)
    pairs = (queries[:, None] * HEADS + head) * WIDTH + keys[None, :]
    return q, k, v, scores, dropout_factors(seed, pairs, rate)


@_jit
def _forward(
    qkv: tl.tensor, segments: tl.tensor, seed: tl.tensor, context: tl.tensor, log_sums: tl.tensor,
    rate: float, TILE: tl.constexpr,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    first, head = tl.program_id(0) * TILE, tl.program_id(1)
    queries = first + tl.arange(0, TILE)
    highest, total = tl.full((TILE,), MASKED, tl.float32), tl.zeros((TILE,), tl.float32)
    weighted = tl.zeros((TILE, PADDED), tl.float32)
    for offset in range(0, WIDTH, TILE):
        keys = first // WIDTH * WIDTH + offset + tl.arange(0, TILE)
        _q, _k, v, scores, kept = _tile(
            qkv, segments, seed, rate, queries, keys, head, WIDTH, HEADS, SIZE, PADDED
        )
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        weighted = weighted * shrink[:, None] + _dot(weights * kept, v)
        highest, total = higher, total * shrink + tl.sum(weights, 1)
    _store(context, queries, head, weighted / total[:, None], HEADS, SIZE, PADDED)
    tl.store(log_sums + queries * HEADS + head, highest + tl.log(total))


@triton.jit
def _tile_gradients(
    qkv: tl.tensor, segments: tl.tensor, seed: tl.tensor, context: tl.tensor, log_sums: tl.tensor,
    d_context: tl.tensor, rate: float, queries: tl.tensor, keys: tl.tensor, head: int,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> tuple:  # fmt: skip
    """This tile's parts of the gradients of q, k and v. The compiler drops those left unused."""
    q, k, v, scores, kept = _tile(
        qkv, segments, seed, rate, queries, keys, head, WIDTH, HEADS, SIZE, PADDED
    )
    weights = tl.exp(scores - tl.load(log_sums + queries * HEADS + head)[:, None])
    d = _load(d_context, queries, head, HEADS, SIZE, PADDED)
    output = _load(context, queries, head, HEADS, SIZE, PADDED)
    d_mean = tl.sum(d.to(tl.float32) * output.to(tl.float32), 1)
    d_scores = (weights * (_dot(d, tl.trans(v)) * kept - d_mean[:, None]) * SIZE**-0.5).to(q.dtype)
    dropped = (weights * kept).to(q.dtype)
    return _dot(d_scores, k), _dot(tl.trans(d_scores), q), _dot(tl.trans(dropped), d)


@_jit
def _backward(
    qkv: tl.tensor, segments: tl.tensor, seed: tl.tensor, context: tl.tensor, log_sums: tl.tensor,
    d_context: tl.tensor, d_qkv: tl.tensor, rate: float, TILE: tl.constexpr,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """One program takes a tile's slots as queries and another as keys, so none adds atomically."""
    first, head = tl.program_id(0) * TILE, tl.program_id(1)
    own, row = first + tl.arange(0, TILE), first // WIDTH * WIDTH + tl.arange(0, TILE)
    if tl.program_id(2) == 0:
        d_q = tl.zeros((TILE, PADDED), tl.float32)
        for offset in range(0, WIDTH, TILE):
            d_q += _tile_gradients(
                qkv, segments, seed, context, log_sums, d_context, rate, own, row + offset, head,
                WIDTH, HEADS, SIZE, PADDED,
            )[0]  # fmt: skip
        _store(d_qkv, own, head, d_q, 3 * HEADS, SIZE, PADDED)
    else:
        d_k, d_v = tl.zeros((TILE, PADDED), tl.float32), tl.zeros((TILE, PADDED), tl.float32)
        for offset in range(0, WIDTH, TILE):
            parts = _tile_gradients(
                qkv, segments, seed, context, log_sums, d_context, rate, row + offset, own, head,
                WIDTH, HEADS, SIZE, PADDED,
            )  # fmt: skip
            d_k += parts[1]
            d_v += parts[2]
        _store(d_qkv, own, HEADS + head, d_k, 3 * HEADS, SIZE, PADDED)
        _store(d_qkv, own, 2 * HEADS + head, d_v, 3 * HEADS, SIZE, PADDED)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, segments: Tensor, seed: Tensor, heads: int, rate: float
    ) -> Tensor:
        slots, size = len(qkv), qkv.shape[1] // (3 * heads)
        context = qkv.new_empty(slots, heads * size)
        log_sums = qkv.new_empty(slots, heads, dtype=torch.float32)
        tile = FP32_TILE if qkv.dtype == torch.float32 else HALF_TILE
        ctx.grid = slots // tile, heads
        ctx.settings = {
            "rate": rate,
            "TILE": tile,
            "WIDTH": segments.shape[1],
            "HEADS": heads,
            "SIZE": size,
            "PADDED": max(NARROWEST_DOT, triton.next_power_of_2(size)),
            "num_stages": 1,  # two tiles a row are too few to pipeline
        }
        _forward[ctx.grid](qkv, segments, seed, context, log_sums, **ctx.settings)
        ctx.save_for_backward(qkv, segments, seed, context, log_sums)
        return context

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        d_context, d_qkv = gradients[0].contiguous(), torch.empty_like(ctx.saved_tensors[0])
        _backward[(*ctx.grid, 2)](*ctx.saved_tensors, d_context, d_qkv, **ctx.settings)
        return d_qkv, None, None, None, None


def attention(qkv: Tensor, segments: Tensor, seed: Tensor, heads: int, rate: float) -> Tensor:
    """From queries, keys and values side by side, [slots, 3 * hidden], to [slots, hidden]."""
    return _Attention.apply(qkv, segments, seed, heads, float(rate))
