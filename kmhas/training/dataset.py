"""What a run learns from: token sequences with their labels, laid out a batch at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmhas.model.batching import Sequences
from kmhas.model.network import Network


class Batch(NamedTuple):
    """One step's rows, which all processes share."""

    rows: np.ndarray
    seed: list[int]  # for everything random in this step


@dataclass(frozen=True)
class Dataset:
    sequences: Sequences
    targets: np.ndarray  # [rows, labels]

    def __len__(self) -> int:
        return len(self.targets)

    def collate(self, network: Network, batch: Batch, part: np.ndarray) -> list[np.ndarray]:
        """The objective's inputs, for the rows at the positions `part` of the batch."""
        rows = batch.rows[part]
        return [*network.lay_out(self.sequences.take(rows)), self.targets[rows].astype(np.float32)]
