"""What differs between a sigmoid head and a softmax head while training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kmhas.labels.space import LabelSpace

SUREST = 0.9999


def head_settings(space: LabelSpace) -> dict[str, Any]:
    """The config entries from which transformers' pipeline takes the names and the activation."""
    return {
        "id2label": dict(enumerate(space.names)),
        "label2id": {name: index for index, name in enumerate(space.names)},
        "problem_type": problem_type(space),
    }


def problem_type(space: LabelSpace) -> str:
    return f"{'multi' if space.multilabel else 'single'}_label_classification"


def classifier_labels(config: Any) -> LabelSpace | None:
    """The labels that a checkpoint was fine-tuned for; None if it is only pre-trained."""
    classes = getattr(config, "architectures", None) or []
    if not any("SequenceClassification" in name for name in classes):
        return None
    # transformers calls an unnamed label LABEL_3, where a data file would say 3.
    names = (config.id2label[id_].removeprefix("LABEL_") for id_ in range(config.num_labels))
    has_sigmoids = config.problem_type == "multi_label_classification" or config.num_labels == 1
    return LabelSpace(tuple(names), has_sigmoids)


def output_layer(model: nn.Module) -> nn.Linear:
    """The head's last linear layer. Some models register their head before their encoder."""
    encoder = set(getattr(model, "base_model", nn.Module()).modules())
    return [m for m in model.modules() if isinstance(m, nn.Linear) and m not in encoder][-1]


@dataclass(frozen=True)
class CrossEntropy:
    multilabel: bool

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[rows], from logits and target probabilities that are both [rows, labels]."""
        if self.multilabel:
            losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
            return losses.mean(dim=1)
        return functional.cross_entropy(logits, targets, reduction="none")


def squared_errors(logits: Tensor, wanted: Tensor, multilabel: bool) -> Tensor:
    """[rows], on the scale of `CrossEntropy`. A softmax ignores what all its logits share."""
    errors = logits - wanted
    if multilabel:
        return errors.square().mean(dim=1)
    return (errors - errors.mean(dim=1, keepdim=True)).square().sum(dim=1)


def logits_for(scores: Tensor, multilabel: bool) -> Tensor:
    """Those that give these scores, but no surer than `SUREST`."""
    scores = scores.clamp(1 - SUREST, SUREST)
    return scores.logit() if multilabel else scores.log()


def from_one_against_rest(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """This head's logits, from those of one model a label. Exact for two classes."""
    if multilabel:
        return logits
    return (logits - logits.mean(axis=-1, keepdims=True)) * (1 - 1 / logits.shape[-1])


def start_at_label_frequencies(layer: nn.Linear, gold: np.ndarray, multilabel: bool) -> None:
    """Set the bias so that the first steps need not learn how rare each label is."""
    frequencies = torch.from_numpy((gold.sum(axis=0) + 0.5) / (len(gold) + 1))
    layer.bias.data.copy_(frequencies.logit() if multilabel else frequencies.log())


@torch.no_grad()
def fold_in(layer: nn.Linear, scale: float, shifts: np.ndarray) -> None:
    """Make the layer give `logits * scale + shifts`, so that stock tools get the same scores."""
    layer.weight *= scale
    if layer.bias is not None:  # without one, calibration fits no shifts
        layer.bias.mul_(scale).add_(torch.from_numpy(shifts))
