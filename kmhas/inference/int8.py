"""Stand-ins for a network's layers that export as ONNX Runtime's int8 and fused operators."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from kmhas.inference.torch_backend import TorchBackend
from kmhas.model.batching import Sequences
from kmhas.model.network import Network
from kmhas.model.packed import PackedLayer

INT8_MAX = 127
HEADROOM = 1.1  # for values beyond those that calibration met


def _quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12) / INT8_MAX
    return (weight / scales).round().to(torch.int8), scales


def _operator(name: str, *inputs: Any, shape: Any, dtype: torch.dtype, **attributes: int) -> Tensor:
    version = 1 if name.startswith("com.microsoft") else None
    return symbolic(name, inputs, dict(attributes), dtype=dtype, shape=shape, version=version)


class Int8Linear(nn.Module):
    """Its input has a fixed range. A range taken from each batch would tie comments together."""

    def __init__(self, linear: nn.Linear, lowest: Tensor, highest: Tensor) -> None:
        """`lowest` and `highest` are of each input feature, in calibration."""
        super().__init__()
        # A few features dwarf the rest. The weights take over half of that spread, as in
        # SmoothQuant (Xiao et al. 2023), which halves the error.
        peaks = highest.maximum(-lowest)
        self.smoothing = nn.Buffer(peaks.clamp(min=float(peaks.median()) + 1e-6).rsqrt())
        lowest, highest = lowest * self.smoothing, highest * self.smoothing
        weight, scales = _quantize_rows(linear.weight.detach() / self.smoothing)
        self.weight, self.scales = nn.Buffer(weight.T.contiguous()), nn.Buffer(scales.flatten())
        self.bias = linear.bias
        low, high = lowest.min().clamp(max=0) * HEADROOM, highest.max().clamp(min=1e-6) * HEADROOM
        self.step = nn.Buffer((high - low) / 255)
        self.zero = nn.Buffer((-low / self.step).round().byte())

    def forward(self, values: Tensor) -> Tensor:
        values = values * self.smoothing
        rounded = _operator(
            "QuantizeLinear", values, self.step, self.zero, shape=values.shape, dtype=torch.uint8
        )
        return _operator(
            "com.microsoft::MatMulIntegerToFloat",
            *(rounded, self.weight, self.step, self.scales, self.zero, None, self.bias),
            shape=(*values.shape[:-1], len(self.scales)),
            dtype=torch.float32,
        )


class Int8Embedding(nn.Module):
    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        # Syllables that vocabulary repair added and training never met are copies of one another.
        rows, row_of = embedding.weight.detach().unique(dim=0, return_inverse=True)
        self.table, self.scales = map(nn.Buffer, _quantize_rows(rows))
        self.row_of = nn.Buffer(row_of.int())

    def forward(self, tokens: Tensor) -> Tensor:
        rows = self.row_of[tokens].long()
        return nn.functional.embedding(rows, self.table).float() * self.scales[rows]


def _fused_attention(qkv: Tensor, mask: Tensor, heads: int, rate: float) -> Tensor:
    rows, _, width, _ = mask.shape
    query, key, value = qkv.view(rows, width, -1).chunk(3, dim=2)
    context = _operator(
        "com.microsoft::MultiHeadAttention",
        *(query, key, value, None, None, mask),
        shape=query.shape,
        dtype=query.dtype,
        num_heads=heads,
    )
    return context.reshape(rows * width, -1)


def _input_ranges(
    network: Network, calibration: Sequences
) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """For each linear layer that runs, the lowest and the highest value of each input feature."""
    ranges: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        low, high = inputs[0].flatten(end_dim=-2).aminmax(dim=0)
        lowest, highest = ranges.get(layer, (low, high))
        ranges[layer] = lowest.minimum(low), highest.maximum(high)

    with ExitStack() as hooks:
        for layer in network.modules():
            if type(layer) is nn.Linear and layer is not network.output_layer():
                hooks.enter_context(layer.register_forward_pre_hook(note))
        TorchBackend(network, "fp32").logits(calibration)
    return ranges


def swap_in_int8(network: Network, words: nn.Embedding, calibration: Sequences) -> None:
    """Afterwards the network can be exported, but no longer run."""
    ranges = _input_ranges(network, calibration)
    for parent in list(network.modules()):
        if isinstance(parent, PackedLayer):
            parent.attention = _fused_attention
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear) and child in ranges:
                setattr(parent, name, Int8Linear(child, *ranges[child]))
            elif child is words:
                setattr(parent, name, Int8Embedding(words))
