"""Write a corpus of long posts, joined from K-MHaS's comments, for docs/results.md."""

import argparse
import csv
import random
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from benchmarks.harness import corpus_of
from kmhas.corpora.corpus import Corpus

POSTS = {"train": 2000, "valid": 400, "test": 1000}
COMMENTS_A_POST = 12


def posts(corpus: Corpus, split: str) -> Iterator[list[object]]:
    """Every other one has one harmful comment, in any place. Half have no line breaks."""
    rng, texts, gold = random.Random(0), corpus.texts(split), corpus.gold(split, corpus.space)
    harmful = corpus.space.harmful(gold)
    harmless, half = list(compress(texts, ~harmful)), POSTS[split] // 2
    rows = (rng.sample(np.flatnonzero(own).tolist(), half) for own in (harmful, ~harmful))
    for pair in zip(*rows, strict=True):
        for row in pair:
            comments = rng.sample(harmless, COMMENTS_A_POST - 1)
            comments.insert(rng.randrange(COMMENTS_A_POST), texts[row])
            yield [rng.choice("\n ").join(comments), *gold[row].astype(int).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--data", help="a local copy of K-MHaS")
    options = parser.parse_args()
    corpus = corpus_of("kmhas", path=options.data)
    options.output.mkdir()
    for split in POSTS:
        with (options.output / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["text", *corpus.space.names], *posts(corpus, split)])


if __name__ == "__main__":
    main()
