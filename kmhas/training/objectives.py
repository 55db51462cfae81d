"""How a run learns: the loss on a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kmhas.config.training import CUSTOM_LOSS
from kmhas.errors import KmhasError, first_cause
from kmhas.model.heads import CrossEntropy, logits_for, squared_errors
from kmhas.model.network import Network

# From logits and targets, both [rows, labels], to each row's loss. On a GPU it runs inside a
# captured graph, so it must not read a tensor's value, as `.item()` and `if tensor` do.
Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    """Learning from the labels alone."""

    loss: Loss

    def prepare(self, network: Network) -> None:
        """Add to the network any layer that only this objective trains."""

    def __call__(self, network: Network, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The loss to minimise and the loss to log, each summed over the rows."""
        *layout, targets = inputs
        loss = self.loss(network(*layout), targets).sum()
        return loss, loss


@dataclass(frozen=True)
class WeightedCrossEntropy:
    """Each class weighs as much as the others: scikit-learn's `class_weight="balanced"`."""

    multilabel: bool
    weights: Tensor  # [labels]; with sigmoids, of a label's rows against the rest

    @classmethod
    def of(cls, gold: np.ndarray, multilabel: bool, device: torch.device) -> Self:
        counts = gold.sum(axis=0).clip(min=1)
        weights = (len(gold) - counts).clip(min=1) if multilabel else len(gold) / gold.shape[1]
        return cls(multilabel, torch.tensor(weights / counts, dtype=torch.float32, device=device))

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        if not self.multilabel:
            return functional.cross_entropy(logits, targets, self.weights, reduction="none")
        return functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="none", pos_weight=self.weights
        ).mean(dim=1)


@dataclass(frozen=True)
class FocalLoss:
    """Cross-entropy that fades for the rows that are already right (Lin et al. 2017)."""

    multilabel: bool
    gamma: float = 2.0

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.multilabel:
            losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        else:
            losses = functional.cross_entropy(logits, targets, reduction="none")[:, None]
        return ((1 - (-losses).exp()) ** self.gamma * losses).mean(dim=1)


@dataclass(frozen=True)
class DistillationLoss:
    """`loss`, and the squared error from the logits of soft targets (Ba and Caruana 2014).

    Cross-entropy has almost no gradient where a teacher is sure, which is most of its scores.
    """

    loss: Loss
    multilabel: bool
    weight: float

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        errors = squared_errors(logits, logits_for(targets, self.multilabel), self.multilabel)
        is_soft = (targets.frac() > 0).any(dim=1)  # a harmless line's target is not
        return self.loss(logits, targets) + self.weight * errors * is_soft


class LossError(KmhasError, RuntimeError):
    """A user's loss raised. Like torch's own errors, this makes a capture fall back."""


@dataclass(frozen=True)
class UserLoss:
    """A user's function, which may give the batch's mean, or a loss for each row or each label."""

    function: Loss

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        try:
            losses, rows = self.function(logits, targets), len(logits)
            if not losses.requires_grad:
                raise TypeError("its result does not depend on the logits")
            return losses.expand(rows) if losses.ndim == 0 else losses.reshape(rows, -1).mean(dim=1)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise LossError(
                f"loss(logits, targets) must give a differentiable tensor, and failed for logits "
                f"of shape {list(logits.shape)} ({first_cause(error)})"
            ) from error


def is_from_user(loss: Loss) -> bool:
    return isinstance(loss.loss if isinstance(loss, DistillationLoss) else loss, UserLoss)


def choose_loss(
    name: str, function: Loss | None, gold: np.ndarray, multilabel: bool, device: torch.device
) -> Loss:
    if function:
        targets = torch.tensor(gold[:2], dtype=torch.float32, device=device)
        # So that most mistakes show before the encoder is loaded.
        UserLoss(function)(torch.zeros_like(targets, requires_grad=True), targets)
        return UserLoss(function)
    if name.startswith(CUSTOM_LOSS):
        raise KmhasError(f"recipe.loss={name} was a function; pass it from Python again, as loss=")
    if name == "weighted":
        return WeightedCrossEntropy.of(gold, multilabel, device)
    return FocalLoss(multilabel) if name == "focal" else CrossEntropy(multilabel)
