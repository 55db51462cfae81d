"""A linear layer whose backward pass keeps only the input's gradient on the main stream."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from kmhas.model.fused.streams import SideStreams


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, streams: SideStreams
    ) -> Tensor:
        ctx.save_for_backward(values, weight)
        ctx.d_parameters, ctx.streams = (weight.grad, bias.grad), streams
        return functional.linear(values, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (d_output,), (values, weight) = gradients, ctx.saved_tensors
        d_weight, d_bias = ctx.d_parameters
        with ctx.streams.fork(d_output, values):
            torch.mm(d_output.T, values, out=d_weight)
            torch.sum(d_output, dim=0, out=d_bias)
        d_values = d_output @ weight if ctx.needs_input_grad[0] else None
        return d_values, d_weight, d_bias, None


def linear(layer: nn.Linear, values: Tensor, streams: SideStreams) -> Tensor:
    return _Linear.apply(values, layer.weight, layer.bias, streams)
