"""Cross-validation in which each fold starts from a model of its own."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from kmhas.config import Settings
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.lineage import NO_ROWS
from kmhas.errors import KmhasError
from kmhas.files import read_json
from kmhas.model.sources import own_record
from kmhas.runs.identity import Identity
from kmhas.runs.manifest import Origin

MOST_LEARNED = 0.02  # of a fold's test rows, as any two corpora may share a few comments
REMEDY = "make one for each fold, with the same data.folds, data.fold and data.split_seed"


def check_fold_is_unseen(corpus: Corpus, model: str) -> None:
    """Refuse a fold whose test rows the corpus's lineage has learned."""
    if not corpus.config.folds:
        return
    test = corpus.split("test")
    # A look-alike that this fold's own train split has is no fault of the model's.
    learned = corpus.lineage.trained_on(test) & ~test.also_in([corpus.split("train")])
    # Learned rows are left out of users' own splits, but a published corpus keeps every row.
    if learned.mean() > (0 if corpus.config.is_published else MOST_LEARNED):
        raise KmhasError(f"data.folds would test on rows that {model} was trained on; {REMEDY}")


def check_same_fold(folder: Path, corpus: Corpus) -> None:
    """Refuse another fold's model by its settings, which a copy without its lineage still has."""
    origin, keys = _origin_for_fold(folder, corpus), ("folds", "fold", "split_seed")
    if origin and any(origin.settings[f"data.{k}"] != getattr(corpus.config, k) for k in keys):
        raise KmhasError(f"{folder} was made for another fold; {REMEDY}")


def shared_by_folds(settings: Settings) -> str:
    """Without checksums, such as that of the rows that a teacher was tuned on."""
    return json.dumps(Identity.from_flat(settings).settings | {"data.fold": None}, sort_keys=True)


def pipeline_checksum(folder: Path, corpus: Corpus) -> str | None:
    """Of how a model was made, alike in every fold. None unless it is for a fold of this corpus."""
    if origin := _origin_for_fold(folder, corpus):
        start = origin.encoder.pipeline or origin.weights
        return joint_checksum([shared_by_folds(origin.settings), start])
    return None


def joint_checksum(parts: Sequence[str | None], comments: np.ndarray = NO_ROWS) -> str:
    """`comments` are the hashes of unlabelled ones."""
    digest = xxhash.xxh3_64(json.dumps(parts).encode())
    digest.update(comments.data)
    return digest.hexdigest()


def _origin_for_fold(folder: Path, corpus: Corpus) -> Origin | None:
    record = own_record(folder) if corpus.config.folds else None
    origin = msgspec.convert(record and read_json(record).get("origin"), Origin | None)
    if not (origin and origin.data and origin.settings.get("data.folds")):
        return None
    made_on = origin.data.name, origin.data.checksums.get("pool")
    return origin if made_on == (corpus.config.name, corpus.checksums.get("pool")) else None
