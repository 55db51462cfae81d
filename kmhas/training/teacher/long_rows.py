"""Replacing each long row with the passages that account for its labels.

Truncated, a post whose abuse comes late would teach that its harmless start is abuse. A row's
labels say only that some passage has them, which makes this multiple-instance learning.
"""

from itertools import chain, compress

import numpy as np

from kmhas.decision.passages import LONGEST_UNCUT, cut, size
from kmhas.labels.space import LabelSpace
from kmhas.model.tokenizer import TextTokenizer
from kmhas.training.teacher.ngrams import ngram_logits

MOST_BYTES_A_TOKEN = 4  # a row with more may fit only because its words are unknown
MOST_SHORT_ROWS = 5000  # that help to tell which passages matter
MOST_PASSAGES = 8  # of a row that has its labels throughout


def select_passages(
    texts: list[str], gold: np.ndarray, space: LabelSpace, tokenizer: TextTokenizer, max_length: int
) -> tuple[list[str], np.ndarray, list[str]]:
    """The rows to learn, their labels, and the report's note."""
    is_long = _are_long(texts, tokenizer, max_length)
    if not is_long.any():
        return texts, gold, []
    long, short = list(compress(texts, is_long)), list(compress(texts, ~is_long))
    passages, stride = [*map(_passages, long)], len(short) // MOST_SHORT_ROWS + 1
    fitted = [*long, *short[::stride]], np.vstack([gold[is_long], gold[~is_long][::stride]])
    logits = ngram_logits(*fitted, list(chain.from_iterable(passages)))
    by_row = np.split(logits, np.cumsum([*map(len, passages)])[:-1])
    chosen = [
        pair
        for row in zip(passages, by_row, gold[is_long], strict=True)
        for pair in _choose(*row, space)
    ]
    note = (
        f"{len(long):,} training rows are too long for train.max_length, "
        f"and were learned as {len(chosen):,} passages."
    )
    learned, labels = zip(*chosen, strict=True)
    return [*short, *learned], np.vstack([gold[~is_long], labels]), [note]


def any_passages(texts: list[str], tokenizer: TextTokenizer, max_length: int) -> list[str]:
    """For rows without labels."""
    rows = zip(texts, _are_long(texts, tokenizer, max_length), strict=True)
    parts = (_some(_passages(text)) if is_long else [text] for text, is_long in rows)
    return list(chain.from_iterable(parts))


def _are_long(texts: list[str], tokenizer: TextTokenizer, max_length: int) -> np.ndarray:
    """Only the doubtful ones are tokenized, as no token is less than a byte."""
    min_size = max(max_length, LONGEST_UNCUT)
    # `size` is slow, and never exceeds the encoded length.
    sizes = np.array([size(text) if len(text.encode()) > min_size else 0 for text in texts])
    is_long = sizes > max(MOST_BYTES_A_TOKEN * max_length, LONGEST_UNCUT)
    doubtful = np.flatnonzero(~is_long & (sizes > min_size))
    is_long[doubtful] = [
        len(ids) > max_length for ids in tokenizer.ids([texts[row] for row in doubtful])
    ]
    return is_long


def _passages(text: str) -> list[str]:
    return list(dict.fromkeys(text[start:end] for start, end in cut(text)))


def _some(passages: list[str]) -> list[str]:
    """From the start to the end."""
    places = np.linspace(0, len(passages) - 1, min(len(passages), MOST_PASSAGES))
    return [passages[round(place)] for place in places]


def _choose(
    passages: list[str], logits: np.ndarray, gold: np.ndarray, space: LabelSpace
) -> list[tuple[str, np.ndarray]]:
    """Each harmful label goes to the passage that scores highest for it."""
    harmful = gold & [name != space.clean for name in space.names]
    if not (space.knows_harm and harmful.any()):
        return [(passage, gold) for passage in _some(passages)]
    best = logits.argmax(axis=0)
    return [(passages[place], harmful & (best == place)) for place in np.unique(best[harmful])]
