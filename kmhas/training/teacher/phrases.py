"""Made-up phrases of the training split's words, in which every label gets its turn."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kmhas.model.batching import Sequences

MOST_WORDS = 6
ATTRIBUTION_SHARE = 0.6  # of words drawn by attribution; the rest are drawn by frequency
HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Phrases:
    """Every token here is named by its place among the training split's tokens."""

    words: Sequences
    cdf: np.ndarray  # [words], of the chance to be drawn
    lead: np.ndarray  # the special tokens before a text
    tail: np.ndarray  # and after it
    max_length: int

    def draw(self, count: int, seed: list[int]) -> Sequences:
        rng = np.random.default_rng(seed)
        sizes = rng.integers(1, MOST_WORDS + 1, count)
        drawn = np.searchsorted(self.cdf, rng.random(sizes.sum()) * self.cdf[-1])
        words = self.words.take(drawn)
        tokens, lead, tail = words.ids.tolist(), self.lead.tolist(), self.tail.tolist()
        ends = np.cumsum(words.lengths)[np.cumsum(sizes) - 1].tolist()
        room = self.max_length - len(lead) - len(tail)
        bodies = (tokens[start:end][:room] for start, end in pairwise([0, *ends]))
        return Sequences.from_lists([lead + body + tail for body in bodies])


def word_chances(words: Sequences, ids: np.ndarray, attributions: np.ndarray) -> np.ndarray:
    """Among words with evidence for a label, a rare one is drawn as often as a common one."""
    # A word's spelling is hashed as a polynomial in its token ids.
    powers = HASH_BASE ** words.positions().astype(np.uint64)
    terms = (ids[words.ids] + 1).astype(np.uint64) * powers
    spellings = np.add.reduceat(terms, words.starts)
    _, spelling_of, counts = np.unique(spellings, return_inverse=True, return_counts=True)
    chances, repeats = np.zeros(len(words)), counts[spelling_of]
    for column in attributions.T:
        evidence = np.add.reduceat(column[words.ids], words.starts).clip(min=0) ** 2 / repeats
        chances += evidence / (evidence.sum() + 1e-12)
    by_frequency = (1 - ATTRIBUTION_SHARE) / len(words)
    return ATTRIBUTION_SHARE * chances / attributions.shape[1] + by_frequency
