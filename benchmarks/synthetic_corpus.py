"""A generated corpus for timing, with about the token and n-gram counts of K-MHaS."""

import csv
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.harness import corpus_of
from kmhas.training.teacher.harmless_lines import FOLDER as BUNDLED_TEXT_DIRECTORY

VOCABULARY_SIZE = 1_000_000
ZIPF_EXPONENT = 0.85
# The log-normal distribution of a comment's words, and the longest comment.
LOG_LENGTH_MEAN, LOG_LENGTH_STD, MAX_WORDS = 1.85, 0.75, 50
LABEL_WORD_COUNT = 2  # taken from a labelled sample row, so that the labels can be learned


def write_synthetic_splits(sizes: dict[str, int], directory: Path, join: int = 1) -> dict[str, str]:
    """Write one CSV file for each split, with `join` comments in each row, and return the paths."""
    sample, rng = corpus_of("sample"), Random(0)
    labelled_rows = list(
        zip(sample.texts("train"), sample.gold("train", sample.space), strict=True)
    )
    bundled = (path.read_text("utf-8") for path in sorted(BUNDLED_TEXT_DIRECTORY.glob("*.txt")))
    vocabulary = _generate_words(" ".join([*sample.texts("train"), *bundled]), rng)
    cumulative_weights = np.cumsum(np.arange(1, len(vocabulary) + 1) ** -ZIPF_EXPONENT).tolist()

    def generate_comment(source: str) -> str:
        length = min(round(rng.lognormvariate(LOG_LENGTH_MEAN, LOG_LENGTH_STD)), MAX_WORDS)
        words = rng.choices(source.split(), k=LABEL_WORD_COUNT)
        words += rng.choices(
            vocabulary, cum_weights=cumulative_weights, k=max(length - len(words), 1)
        )
        return " ".join(rng.sample(words, len(words)))

    paths = {split: directory / f"{split}.csv" for split in sizes}
    for split, size in sizes.items():
        with paths[split].open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["text", *sample.space.names])
            for source, labels in rng.choices(labelled_rows, k=size):
                text = " ".join(generate_comment(source) for _ in range(join))
                writer.writerow([text, *labels.astype(int)])
    return {split: str(path) for split, path in paths.items()}


def _generate_words(text: str, rng: Random) -> list[str]:
    """Sample words from the character bigrams of `text`."""
    successors = defaultdict(list)
    for character, successor in pairwise(f" {' '.join(text.split())} "):
        successors[character].append(successor)

    def generate_word() -> str:
        word = rng.choice(successors[" "])
        while (character := rng.choice(successors[word[-1]])) != " ":
            word += character
        return word

    return list(dict.fromkeys(generate_word() for _ in range(VOCABULARY_SIZE)))
