"""Tokenizing the valid and test splits through the sweep's cache."""

from dataclasses import dataclass

import numpy as np

from kmhas.inference.predictor import Predictor
from kmhas.model.batching import Sequences
from kmhas.model.tokenizer import TextTokenizer
from kmhas.preprocessing_cache import get_active_cache
from kmhas.runs.manifest import Manifest

# Smaller batches are faster to tokenize than to look up, and may depend on the model's scores.
MIN_CACHED_PASSAGES = 2000


@dataclass(frozen=True)
class _EncodedPassages:
    windows: Sequences
    window_counts: np.ndarray


def encode_passages(
    manifest: Manifest, tokenizer: TextTokenizer, passages: list[str]
) -> tuple[Sequences, np.ndarray]:
    """Return `manifest.encode(tokenizer, passages)`."""
    if len(passages) < MIN_CACHED_PASSAGES:
        return manifest.encode(tokenizer, passages)
    encoded = get_active_cache().get_or_compute(
        _EncodedPassages,
        (tokenizer, passages, manifest.max_length, manifest.windows),
        lambda: _EncodedPassages(*manifest.encode(tokenizer, passages)),
    )
    return encoded.windows, encoded.window_counts


class CachingPredictor(Predictor):
    def _encode_passages(self, passages: list[str]) -> tuple[Sequences, np.ndarray]:
        return encode_passages(self.manifest, self.tokenizer, passages)
