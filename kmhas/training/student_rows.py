"""The rows that a student may learn, and those that it may be scored on."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import xxhash

from kmhas.config.data import UnlabelledConfig
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.lineage import Lineage
from kmhas.corpora.loading import HELD_OUT
from kmhas.corpora.split import Split
from kmhas.corpora.unlabelled import first_occurrences, read_unlabelled
from kmhas.errors import KmhasError
from kmhas.runs.identity import Identity

MOST_LEFT_OUT = 0.5  # of a split; what would be left is too little to fit thresholds on


def unseen_by(corpus: Corpus, others: list[Lineage]) -> Corpus:
    """The student would get another model's answers to the rows that it is scored on."""
    every = reduce(Lineage.joined, others, corpus.lineage)
    for name in HELD_OUT:
        rows = corpus.split(name)
        leaked = every.trained_on(rows) & ~corpus.lineage.trained_on(rows)
        if name == "test":
            leaked |= every.was_held_out("valid", rows) & ~corpus.lineage.was_held_out(
                "valid", rows
            )
        if leaked.mean() > MOST_LEFT_OUT:
            setting = "data.folds and data.fold" if corpus.config.folds else "data.splits_like"
            raise KmhasError(
                f"{leaked.sum():,} of the {len(rows):,} {name} rows were learned by another of the "
                "models, which had other splits or another fold; make them all with the same "
                f"{setting}"
            )
        corpus = corpus.without(name, leaked, "already learned by another of the models")
    return replace(corpus, lineage=every)


def distinct_comments(source: UnlabelledConfig) -> Split:
    comments = Split.join([Split.of([]), *read_unlabelled(source)])
    return comments.where(first_occurrences(comments.fingerprints))


def with_unlabelled(
    extra: Split, corpus: Corpus, models: str, stored: Identity | None
) -> tuple[Corpus, Split, str]:
    """The comments that the corpus lacks, and a checksum of them and of the models."""
    # Those in valid or test are left out, or their scores would leak.
    every = np.concat([split.fingerprints for split in corpus.splits.values()])
    # A run that has begun may have left out only exact repeats.
    for known in (np.isin(extra.fingerprints, every), extra.also_in(corpus.splits.values())):
        content = models.encode() + extra.fingerprints[~known].tobytes()
        sources = xxhash.xxh3_64_hexdigest(content)  # comparisons tell students apart by this
        if stored and sources in stored.checksums.values():
            break
    repeats = Counter({"unlabelled comments that the corpus has": int(known.sum())})
    return replace(corpus, skipped=corpus.skipped + repeats), extra.where(~known), sources
