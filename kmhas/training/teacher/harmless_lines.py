"""Choosing the bundled harmless lines that a corpus may be trained with.

In a corpus of comments a group, a politician or a slur is named almost only in abuse, so a model
learns that naming one is abuse (Dixon et al., 2018). The lines are model-written, and hold those
words in harmless use. The corpus's own labels always win over them.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np

from kmhas.labels.space import LabelSpace
from kmhas.model.network import Network
from kmhas.tables.text import is_korean
from kmhas.training.dataset import Batch, Dataset

FOLDER = Path(__file__).with_name("lines")
QUOTING = "counter-speech"  # the one kind whose lines hold slurs
KINDS = ("reference", "news", "everyday", QUOTING)
MOST_COMMENTS = 10_000  # that are read for these checks
BANNED_HARM_RATE, BANNED_P_VALUE = 0.98, 0.001
NEIGHBOURS, NEIGHBOUR_HARM_RATE = 20, 0.85
LEAST_LINES = 4  # that a stem must be in, to be typical of their kind
PLACES_WITHOUT_PHRASES = 0.25  # for each comment, as in the default recipe


@dataclass(frozen=True)
class DatasetWithLines(Dataset):
    """`sequences` holds the comments, and then the harmless lines."""

    phrases_per_row: float
    harmless_share: float  # of the phrases' places in a batch
    line_cdf: np.ndarray  # [lines], cumulative
    line_target: np.ndarray  # [labels]

    def line_count(self, batch: Batch) -> int:
        places = math.ceil(len(batch.rows) * (self.phrases_per_row or PLACES_WITHOUT_PHRASES))
        return round(places * self.harmless_share) if len(self.line_cdf) else 0

    def draw_lines(self, batch: Batch, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their places in `sequences`, and their targets."""
        # Line i goes with the batch's row i, so splitting the batch changes nothing.
        count = self.line_count(batch)
        draws = np.random.default_rng([*batch.seed, 1]).random(count)[part[part < count]]
        targets = np.tile(self.line_target, (len(draws), 1)).astype(np.float32)
        return len(self) + np.searchsorted(self.line_cdf, draws), targets

    def collate(self, network: Network, batch: Batch, part: np.ndarray) -> list[np.ndarray]:
        rows, (lines, line_targets) = batch.rows[part], self.draw_lines(batch, part)
        layout = network.lay_out(self.sequences.take(np.append(rows, lines)))
        return [*layout, np.vstack([self.targets[rows], line_targets], dtype=np.float32)]


def choose_lines(
    comments: Sequence[str], gold: np.ndarray, space: LabelSpace
) -> dict[str, list[str]]:
    """By kind, the lines that do not contradict these labels."""
    stride = math.ceil(len(comments) / MOST_COMMENTS)
    comments, harmful = comments[::stride], space.harmful(gold[::stride])
    if space.clean is None or harmful.all() or not harmful.any() or not is_korean(comments):
        return {}
    stems = [*map(_stems, comments)]
    counts = Counter(chain.from_iterable(stems))
    # The corpus labels nearly every comment with these stems harmful, so no line may use them.
    harmful_fraction = harmful.mean()
    banned = {
        stem
        for stem, count in Counter(chain.from_iterable(compress(stems, harmful))).items()
        if count >= BANNED_HARM_RATE * counts[stem] and harmful_fraction**count < BANNED_P_VALUE
    }
    chosen = {}
    for kind in KINDS:
        lines = (FOLDER / f"{kind}.txt").read_text(encoding="utf-8").splitlines()
        if harmful[_lookalikes(lines, stems, counts)].mean() < NEIGHBOUR_HARM_RATE:
            chosen[kind] = [line for line in lines if kind == QUOTING or not _stems(line) & banned]
    return chosen


def _stems(text: str) -> set[str]:
    """Each word's first two, three and four syllables, as particles and endings come last."""
    return {word[:size] for word in re.findall("[가-힣]{2,}", text) for size in (2, 3, 4)}


def _lookalikes(lines: list[str], stems: list[set[str]], counts: Counter[str]) -> np.ndarray:
    """The comments that are richest in the stems that set these lines apart from the corpus."""
    typical = {
        stem: max(math.log(count / len(lines) * len(stems) / (counts[stem] + 1)), 0)
        for stem, count in Counter(chain.from_iterable(map(_stems, lines))).items()
        if count >= LEAST_LINES
    }
    # The 10 keeps one word from making a short comment a look-alike.
    likeness = [
        math.fsum(map(typical.__getitem__, own & typical.keys())) / (len(own) + 10) for own in stems
    ]
    return np.argsort(likeness, kind="stable")[-NEIGHBOURS:]
