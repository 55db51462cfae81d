"""Dropout as a hash of a seed and a place, so that the backward pass needs no stored mask."""

import triton
import triton.language as tl


@triton.jit
def dropout_factors(seed: tl.tensor, places: tl.tensor, rate: float) -> tl.tensor:
    """0 for a dropped place, and 1 / (1 - rate) for a kept one. `seed` is a pointer."""
    # `tl.rand` would take ten rounds of Philox for each value.
    bits = places.to(tl.uint32) * 0x61C88647 + tl.load(seed).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return tl.where((bits >> 8).to(tl.float32) >= rate * 2**24, 1 / (1 - rate), 0.0)
