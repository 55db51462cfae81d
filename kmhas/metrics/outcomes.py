"""A model's answers on a split, beside the right ones."""

from dataclasses import dataclass

import numpy as np


def auc_columns(labels: int, multilabel: bool) -> slice:
    """Two classes are one question, so the AUC is that of the second class alone."""
    return slice(1 if labels == 2 and not multilabel else 0, None)


def distinct_rows(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, and how many there are of it."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    as_bytes = packed.view(f"V{packed.shape[1]}")[:, 0]  # which sort far quicker than rows do
    return np.unique(as_bytes, return_index=True, return_counts=True)[1:]


@dataclass(frozen=True)
class Outcomes:
    gold: np.ndarray  # [rows, labels], true or false
    predicted: np.ndarray  # [rows, labels], true or false
    scores: np.ndarray  # [rows, labels], from 0 to 1
    multilabel: bool

    def __len__(self) -> int:
        return len(self.gold)

    def where(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.gold[rows], self.predicted[rows], self.scores[rows], self.multilabel)
