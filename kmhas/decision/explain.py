"""The words behind a verdict, found by scoring each one alone.

It needs nothing but scores, so it works for every format of model, and for the baselines.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kmhas.decision.rule import DecisionRule
from kmhas.decision.words import find_words
from kmhas.tables.markup import HTML
from kmhas.tables.offsets import Offsets


@dataclass(frozen=True)
class Word:
    word: str
    start: int  # `text[start:end]` is the word
    end: int
    weight: float  # the verdict's log-odds for the word alone, less those for no text


def explain(
    texts: Sequence[str],
    scores: np.ndarray,
    rule: DecisionRule,
    score: Callable[[list[str]], np.ndarray],
) -> list[list[Word]]:
    """For each text, its words by falling weight. They explain its likeliest predicted label."""
    labels = (scores + rule.decide(scores)).argmax(axis=1).tolist()
    words = [*map(_words, texts)]
    distinct = list(dict.fromkeys(["", *(read for own in words for read, _ in own)]))
    alone = score(distinct).clip(1e-9, 1 - 1e-9)
    log_odds = np.log(alone / (1 - alone))
    weights = dict(zip(distinct, (log_odds - log_odds[0]).round(4).tolist(), strict=True))
    explanations = []
    for text, own, label in zip(texts, words, labels, strict=True):
        found = (Word(text[slice(*at)], *at, weights[read][label]) for read, at in own)
        explanations.append(sorted(found, key=lambda word: -word.weight))
    return explanations


def _words(text: str) -> list[tuple[str, tuple[int, int]]]:
    """Each word as it is read, and its place in `text`."""
    offsets = Offsets.of(text, cleaning=False, markup=HTML)
    return [(offsets.text[slice(*at)], offsets.given(*at)) for at in find_words(offsets.text)]
