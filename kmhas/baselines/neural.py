"""A CNN and a BiLSTM learned from nothing, on the same loop as the encoders."""

import re
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from kmhas.config.training import BaselineConfig
from kmhas.corpora.corpus import Corpus
from kmhas.decision.rule import DecisionRule
from kmhas.labels.space import LabelSpace
from kmhas.model.batching import Sequences
from kmhas.model.heads import start_at_label_frequencies
from kmhas.model.network import Network
from kmhas.runs.report import Training
from kmhas.runs.state import Progress
from kmhas.training.dataset import Dataset
from kmhas.training.loop import Schedule, Trainer
from kmhas.training.objectives import Objective, choose_loss
from kmhas.training.run import ActiveRun
from kmhas.training.step.optimizer import OptimizerSettings
from kmhas.training.step.step import TrainingStep
from kmhas.training.validation import Validation

PAD, UNKNOWN, START = range(3)
MOST_UNITS = 30_000
SIZE = 128
DROPOUT = 0.5


class _PooledNetwork(Network):
    """Embeds, finds features at each position, and classifies each feature's largest value."""

    def __init__(self, units: int, features: int, labels: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(units, SIZE, padding_idx=PAD)
        self.embedding.weight.data *= 0.1
        self.dropout = nn.Dropout(DROPOUT)
        self.output = nn.Linear(features, labels)

    def features(self, embedded: Tensor, present: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, tokens: Tensor, _positions: Tensor, segments: Tensor, _: Tensor) -> Tensor:
        present = segments > 0  # [rows, width]
        found = self.features(self.embedding(tokens), present)  # [rows, width, features]
        pooled = found.masked_fill(~present[..., None], -torch.inf).amax(dim=1)
        return self.output(self.dropout(pooled)).float()

    def output_layer(self) -> nn.Linear:
        return self.output


class Cnn(_PooledNetwork):
    def __init__(self, units: int, labels: int) -> None:
        widths = (1, 3, 5)
        super().__init__(units, SIZE * len(widths), labels)
        self.filters = nn.ModuleList(nn.Conv1d(SIZE, SIZE, w, padding=w // 2) for w in widths)

    def features(self, embedded: Tensor, present: Tensor) -> Tensor:
        return torch.cat([conv(embedded.mT) for conv in self.filters], dim=1).relu().mT


class BiLstm(_PooledNetwork):
    def __init__(self, units: int, labels: int) -> None:
        super().__init__(units, 2 * SIZE, labels)
        self.forwards, self.backwards = (nn.LSTM(SIZE, SIZE, batch_first=True) for _ in range(2))

    def features(self, embedded: Tensor, present: Tensor) -> Tensor:
        # Each row is reversed within its own length, so neither direction reads padding first.
        places = torch.arange(present.shape[1], device=present.device)
        mirrored = (present.sum(dim=1, keepdim=True) - 1 - places).clamp(min=0)
        reversed_ = embedded.take_along_dim(mirrored[..., None], dim=1)
        with warnings.catch_warnings():  # cuDNN would rather have them in a buffer of its own
            warnings.filterwarnings("ignore", "RNN module weights are not part")
            return torch.cat([self.forwards(embedded)[0], self.backwards(reversed_)[0]], dim=2)


def _words(text: str) -> list[str]:
    """Hangul goes by syllable, since whole Korean words are mostly too rare to learn."""
    return re.findall(r"[가-힣]|[^\W가-힣]+|\S", text.lower())


NETWORKS: dict[str, tuple[Callable[[int, int], Network], Callable[[str], list[str]]]] = {
    "charcnn": (Cnn, list),
    "cnn": (Cnn, _words),
    "bilstm": (BiLstm, _words),
}


def fit_neural(
    config: BaselineConfig, corpus: Corpus, space: LabelSpace, run: ActiveRun
) -> tuple[Callable[[list[str]], np.ndarray], Training]:
    """A function from texts to logits, and how its training went."""
    (build, split), recipe = NETWORKS[config.method], config.recipe
    counts = Counter(unit for text in corpus.texts("train") for unit in split(text))
    # Units seen once stay unknown, so that the unknown unit is learned too.
    known = [unit for unit, count in counts.most_common(MOST_UNITS) if count > 1]
    ids = {unit: id_ for id_, unit in enumerate(known, START + 1)}

    def encode(texts: list[str]) -> Sequences:
        rows = [[START, *(ids.get(unit, UNKNOWN) for unit in split(text))] for text in texts]
        return Sequences.from_lists([row[: config.train.max_length] for row in rows])

    torch.manual_seed(config.seed)
    network, gold = build(len(ids) + START + 1, len(space)), corpus.gold("train", space)
    if recipe.prior_bias:
        start_at_label_frequencies(network.output_layer(), gold, space.multilabel)
    dataset, valid = Dataset(encode(corpus.texts("train")), gold), encode(corpus.texts("valid"))
    validation = Validation(valid, (), corpus.gold("valid", space), DecisionRule(space), valid.ids)
    settings = OptimizerSettings.of(config.train, recipe.output_lr_factor)
    objective = Objective(choose_loss(recipe.loss, None, gold, space.multilabel, run.world.device))
    step = TrainingStep(network, dataset, objective, settings, run.world)
    trainer = Trainer(step, config.train, run, run.saved_progress() or Progress())
    trainer.fit(
        validation,
        Schedule(config.seed, recipe.warmup, recipe.output_lr_factor, recipe.keep == "best"),
    )
    return lambda texts: trainer.backend.logits(encode(texts)), trainer.summary()
