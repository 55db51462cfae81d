"""The packed network, with its layers on the fused kernels while it trains."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kmhas.model.fused.attention import attention
from kmhas.model.fused.linear import linear
from kmhas.model.fused.norm import add_and_norm
from kmhas.model.fused.streams import SideStreams
from kmhas.model.packed import PackedNetwork

DROPOUTS_A_LAYER = 3


class FusedNetwork(PackedNetwork):
    """Its parameters are the packed network's, so a run can stop on one and go on with the other.

    Frozen layers must be the lowest ones, which no backward pass reaches.
    """

    few_shapes = True  # on any device, as the attention kernel needs whole tiles

    def __init__(self, model: Any, live_tokens: np.ndarray | None = None) -> None:
        super().__init__(model, live_tokens)
        self.streams = SideStreams()

    def finish_backward(self) -> None:
        self.streams.join()

    def _run_layers(
        self, hidden: Tensor, segments: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.training:
            return super()._run_layers(hidden, segments, offsets)
        # torch draws them on the device, so each replay of a graph gets new ones.
        shape = len(self.layers), DROPOUTS_A_LAYER
        seeds = torch.randint(2**31 - 1, shape, dtype=torch.int32, device=hidden.device)
        half = hidden.to(self.matmul_dtype)
        *layers, last = self.layers
        for layer, own_seeds in zip(layers, seeds[:-1], strict=True):
            hidden, half = self._layer(layer, hidden, half, segments, own_seeds, None)
        return self._layer(last, hidden, half, segments, seeds[-1], offsets)[0], hidden

    def _layer(
        self,
        layer: Any,
        hidden: Tensor,
        half: Tensor,
        segments: Tensor,
        seeds: Tensor,
        needed: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """`PackedLayer.forward`, where `half` is `hidden` in the matmuls' dtype."""
        qkv = linear(layer.qkv, half, self.streams)
        context = attention(qkv, segments, seeds[0], layer.heads, layer.attention_rate)
        if needed is not None:
            context, hidden = context.index_select(0, needed), hidden.index_select(0, needed)
        hidden, half = self._add_and_norm(layer.attended, context, hidden, seeds[1])
        widened = linear(layer.intermediate.dense, half, self.streams)
        activated = layer.intermediate.intermediate_act_fn(widened).to(half.dtype)
        return self._add_and_norm(layer.output, activated, hidden, seeds[2])

    def _add_and_norm(
        self, block: Any, values: Tensor, residual: Tensor, seed: Tensor
    ) -> tuple[Tensor, Tensor]:
        values = linear(block.dense, values, self.streams)
        return add_and_norm(block.LayerNorm, values, residual, seed, block.dropout.p, self.streams)
