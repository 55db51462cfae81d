"""The end of an ONNX graph, which turns logits into scores and decisions by the model's rule."""

from pathlib import Path

import torch
from torch import Tensor, nn

from kmhas.decision.rule import DecisionRule
from kmhas.errors import require
from kmhas.inference.onnx_graph import trace

PREFIX = "decision/"  # marks the decision nodes, so that `kmhas tune` can replace them


class _Decisions(nn.Module):
    def __init__(self, rule: DecisionRule) -> None:
        super().__init__()
        self.rule = rule

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        scores = logits.sigmoid() if self.rule.space.multilabel else logits.softmax(dim=1)
        return scores, self.rule.decide(scores.double(), as_array=torch.tensor)


def set_decisions(path: Path, rule: DecisionRule) -> None:
    onnx = require("onnx", extra="onnx")
    example, axes = (torch.zeros(3, len(rule.space)),), ({0: torch.export.Dim("batch")},)
    ending = trace(_Decisions(rule).eval(), example, axes, ["scores", "decisions"]).model_proto
    ending = onnx.compose.add_prefix(
        ending, PREFIX, rename_inputs=False, rename_outputs=False
    ).graph
    model = onnx.load(path, load_external_data=False)
    del model.graph.output[1:]
    model.graph.output.extend(ending.output)
    for part in ("node", "initializer"):
        entries = getattr(model.graph, part)
        for index in reversed(range(len(entries))):
            if entries[index].name.startswith(PREFIX):
                del entries[index]
        entries.extend(getattr(ending, part))
    onnx.save(model, path)
