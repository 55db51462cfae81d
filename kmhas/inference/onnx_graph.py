"""Turning a model into an ONNX graph."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kmhas.errors import KmhasError, first_cause, require
from kmhas.inference.int8 import swap_in_int8
from kmhas.model.batching import Sequences
from kmhas.model.packed import build_network

OPSET = 20


class _FromTokenizerOutputs(nn.Module):
    """Our own forward pass, which is quicker than the stock one, with one comment a row."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.network = build_network(model)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        rows, width = input_ids.shape
        positions = torch.arange(width).expand(rows, width)
        return self.network(input_ids, positions, attention_mask, torch.arange(rows) * width)


def write_onnx(model: Any, path: Path, calibration: Sequences | None) -> None:
    """With `calibration`, in int8, for the range of values that those sequences meet."""
    # Two tensors, because one given twice would become one input.
    example = (torch.full((3, 7), 5), torch.ones((3, 7), dtype=torch.long))
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=_longest(model))}
    module = _FromTokenizerOutputs(model).eval()
    if calibration:
        swap_in_int8(module.network, model.get_input_embeddings(), calibration)
    try:
        with redirect_stderr(io.StringIO()):  # where a failure prints its whole graph
            program = trace(module, example, (axes, axes), ["logits"])
    except torch.onnx.OnnxExporterError as error:
        raise KmhasError(
            f"torch cannot write this {model.config.model_type} model as ONNX "
            f"({first_cause(error)}); export it with format=hf"
        ) from error
    program.save(path)


def trace(module: nn.Module, example: tuple[Tensor, ...], axes: Any, outputs: list[str]) -> Any:
    require("onnxscript", extra="onnx")
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            example,
            output_names=outputs,
            dynamic_shapes=axes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold local paths
    return program


def _longest(model: Any) -> int | None:
    return getattr(model.config, "max_position_embeddings", None)
