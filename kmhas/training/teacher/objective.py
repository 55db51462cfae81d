"""Distilling a character n-gram model into the encoder, while the encoder learns the labels.

A few epochs are too few for an encoder to learn a slur that occurs five times, but counting finds
it at once. So each token also learns its attribution, which is its share of the n-gram model's
logits. Each batch also gains a few made-up phrases, with the n-gram model's logits as targets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from kmhas.model.batching import Sequences
from kmhas.model.heads import squared_errors
from kmhas.model.network import Network
from kmhas.training.dataset import Batch
from kmhas.training.objectives import Objective
from kmhas.training.teacher.harmless_lines import DatasetWithLines
from kmhas.training.teacher.phrases import Phrases

# The weights of matching the teacher's logits. On a comment, the labels matter far more.
PHRASE_WEIGHT, COMMENT_WEIGHT = 0.1, 0.02


@dataclass(frozen=True)
class TeacherDataset(DatasetWithLines):
    """`sequences` holds the comments, then the harmless lines, then disguised copies."""

    attributions: np.ndarray  # [tokens, labels], in the order of `sequences.ids`
    biases: np.ndarray  # [labels]
    phrases: Phrases

    def collate(self, network: Network, batch: Batch, part: np.ndarray) -> list[np.ndarray]:
        rows, (lines, line_targets) = batch.rows[part], self.draw_lines(batch, part)
        count = max(math.ceil(len(batch.rows) * self.phrases_per_row) - self.line_count(batch), 0)
        phrases = self.phrases.draw(count, batch.seed).take(part[part < count])
        indices = Sequences.join([self.sequences.indices(np.append(rows, lines)), phrases])
        layout = network.lay_out(Sequences(self.sequences.ids[indices.ids], indices.lengths))
        attributions = self.attributions[indices.ids]
        token_targets = np.zeros((layout.tokens.size, len(self.biases)), np.float32)
        token_targets[indices.slots(layout.offsets)] = attributions
        teacher_logits = np.add.reduceat(attributions, indices.starts) + self.biases
        targets = self.targets[rows].astype(np.float32), line_targets
        return [*layout, *targets, token_targets, teacher_logits]


@dataclass(frozen=True)
class TeacherObjective(Objective):
    multilabel: bool
    token_weight: float

    def prepare(self, network: Network) -> None:
        if self.token_weight:
            network.add_probe()

    def __call__(self, network: Network, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        *layout, targets, line_targets, token_targets, teacher_logits = inputs
        (logits, token_logits), (_, _, segments, _) = network.forward_with_probe(*layout), layout
        rows, labelled = len(targets), len(targets) + len(line_targets)  # phrases come last
        label_loss = self.loss(logits[:rows], targets).sum()
        errors = squared_errors(logits, teacher_logits, self.multilabel)
        loss = (
            label_loss
            + PHRASE_WEIGHT * errors[labelled:].sum()
            + COMMENT_WEIGHT * errors[:rows].sum()
        )
        if len(line_targets):
            loss = loss + self.loss(logits[rows:labelled], line_targets).sum()
        if token_logits is not None:
            errors = squared_errors(token_logits, token_targets, self.multilabel)
            loss = loss + self.token_weight * (errors * (segments > 0).flatten()).sum()
        return loss, label_loss
