"""Baselines that look words up in a list."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Jaro

from kmhas.config.data import DataConfig
from kmhas.corpora.download import PinnedFile
from kmhas.corpora.published import OTAM_REPOSITORY, find_file
from kmhas.errors import KmhasError
from kmhas.tables.readers import read_lines
from kmhas.tables.text import compose

OTAM_LEXICON = PinnedFile(
    OTAM_REPOSITORY, "lexicon.txt", "766a8763f09679e02064b20f1ad26714b669f7e1"
)
KOREAN_LEXICON = PinnedFile(
    "doublems/korean-bad-words/96d6ce489b64fcf258cd4c25b9a1b3a62b0f5558",
    "korean-bad-words.md",
    "5e23768b7ce9e226117f9a84f868c61a72f24123",
)
LEAST_SIMILARITY = 0.92
WORDS_AT_ONCE = 2000


def load_lexicon(lexicon: str | None, data: DataConfig) -> list[str]:
    """One term a line, or joined by colons as OTAM's are."""
    if lexicon:
        path = Path(lexicon)
    elif data.name == "otam":
        path = find_file(data, OTAM_LEXICON)
    else:
        path = KOREAN_LEXICON.fetch("pass lexicon=FILE, with one term a line")
    terms = {compose(term).strip().lower() for line in read_lines(path) for term in line.split(":")}
    if not terms - {""}:
        raise KmhasError(f"{path} holds no terms")
    return sorted(terms - {""})


def term_match(texts: Sequence[str], terms: list[str]) -> np.ndarray:
    """True where a term occurs anywhere, since Korean joins particles to words."""
    pattern = re.compile("|".join(map(re.escape, terms)))
    return np.array([bool(pattern.search(text.lower())) for text in texts], dtype=bool)


def lexcheck(texts: Sequence[str], terms: list[str]) -> np.ndarray:
    """OTAM's rule: true where a term occurs as whole words, or a word is nearly a term."""
    phrases = {tuple(_words(term)) for term in terms} - {()}
    sizes = set(map(len, phrases))
    rows = list(map(_words, texts))
    vocabulary = sorted({word for words in rows for word in words})
    similar: set[str] = set()
    for start in range(0, len(vocabulary), WORDS_AT_ONCE):
        words = vocabulary[start : start + WORDS_AT_ONCE]
        scores = process.cdist(
            words, terms, scorer=Jaro.similarity, score_cutoff=LEAST_SIMILARITY, workers=-1
        )
        similar.update(words[row] for row in np.flatnonzero(scores.any(axis=1)))

    def flagged(words: list[str]) -> bool:
        runs = (tuple(words[at : at + size]) for size in sizes for at in range(len(words)))
        return not similar.isdisjoint(words) or not phrases.isdisjoint(runs)

    return np.array(list(map(flagged, rows)), dtype=bool)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


MATCHERS = {"lexcheck": lexcheck, "term-match": term_match}
