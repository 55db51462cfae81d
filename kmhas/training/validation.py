"""The validation split, as the saved model will read it."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch

from kmhas.corpora.corpus import Corpus
from kmhas.decision.merging import merge_passages
from kmhas.decision.passages import slices
from kmhas.decision.rule import DecisionRule
from kmhas.inference.torch_backend import TorchBackend
from kmhas.metrics.records import Metrics
from kmhas.metrics.scores import compute_metrics
from kmhas.model.batching import Sequences
from kmhas.model.tokenizer import TextTokenizer
from kmhas.runs.manifest import Manifest
from kmhas.runs.migrations import keeps_uncut_tokens
from kmhas.training.cached_encoding import encode_passages
from kmhas.training.dataset import Dataset
from kmhas.training.launch import World


class Validator(Protocol):
    """What the loop scores after each epoch."""

    @property
    def tokens(self) -> np.ndarray:
        """Those that the network must have embeddings for."""

    def outputs(self, backend: TorchBackend, world: World) -> np.ndarray: ...

    def metrics(self, outputs: np.ndarray) -> Metrics: ...


@dataclass(frozen=True)
class Validation:
    windows: Sequences
    counts: tuple[np.ndarray, ...]  # of each passage's windows, and then of each row's passages
    gold: np.ndarray  # [rows, labels]
    rule: DecisionRule
    tokens: np.ndarray

    @classmethod
    def of(cls, corpus: Corpus, tokenizer: TextTokenizer, manifest: Manifest) -> Self:
        reader, rule = manifest.reader, manifest.rule
        texts = [*map(reader.read, corpus.texts("valid"))]
        places = [*map(reader.places, texts)]
        windows, counts = encode_passages(manifest, tokenizer, slices(texts, places))
        tokens = windows.ids
        if manifest.windows and keeps_uncut_tokens(manifest.origin.settings):
            uncut = [*map(replace(reader, cuts=False).read, corpus.texts("valid"))]
            tokens = manifest.encode(tokenizer, uncut)[0].ids
        gold = corpus.gold("valid", rule.space)
        return cls(windows, (counts, np.array([*map(len, places)])), gold, rule, tokens)

    def beside(self, dataset: Dataset) -> Self:
        """With its tokens too. The rows that only validation uses get no gradient."""
        tokens, windows = (
            np.flatnonzero(np.bincount(np.append(dataset.sequences.ids, self.tokens))),
            self.windows,
        )
        kept = np.isin(windows.ids, tokens)  # only a run of an earlier release has any other
        lengths = np.add.reduceat(kept, windows.starts, dtype=np.int64)
        return replace(self, windows=Sequences(windows.ids[kept], lengths), tokens=tokens)

    def outputs(self, backend: TorchBackend, world: World) -> np.ndarray:
        """The rows' logits. Each process scores its own share, so no row is scored twice."""
        share = np.arange(world.rank, len(self.windows), world.size)
        logits = np.zeros((len(self.windows), len(self.rule.space)), np.float32)
        if len(share):
            logits[share] = backend.logits(self.windows.take(share))
        logits = world.sum(torch.from_numpy(logits).to(world.device)).cpu().numpy()
        for counts in self.counts:
            logits = merge_passages(self.rule, logits, counts)
        return logits

    def metrics(self, outputs: np.ndarray) -> Metrics:
        return compute_metrics(self.rule.outcomes(self.rule.scores(outputs), self.gold))
