"""The corpus that a configuration names: read, mapped, cut into splits, joined and held apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kmhas.config import SPLITS
from kmhas.config.data import DataConfig
from kmhas.corpora.cached_reading import read_corpus
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.corpora.cutting import cut_fold, cut_missing, fraction_of, limit
from kmhas.corpora.lineage import NO_ROWS, Lineage, marked
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.labels.mapping import LabelMap, renamed, shared_maps
from kmhas.labels.space import LabelSpace
from kmhas.tables.text import SHORTEST_CLEANED, prepare

HELD_OUT = ("valid", "test")


def load_corpus(config: DataConfig, tables: Tables | None = None) -> Corpus:
    return held_apart(load_as_cut(config, tables or {}, Lineage()))


def load_as_cut(
    config: DataConfig,
    tables: Tables,
    lineage: Lineage,
    known: LabelSpace | None = None,
    like: Lineage | None = None,
) -> Corpus:
    """Its splits may still share rows.

    `lineage` and `known` are those of the model at hand, and `like` is that of `data.splits_like`.
    """
    corpora = [replace(own, lineage=lineage) for own in load_parts(config, tables, known)]
    corpora = [_shortened(_cut(_folded(_cleaned(own)), len(corpora) > 1, like)) for own in corpora]
    return corpora[0] if len(corpora) == 1 else _joined(corpora, config)


def load_parts(config: DataConfig, tables: Tables, known: LabelSpace | None = None) -> list[Corpus]:
    """Each corpus that `config` names, with every row as its files have it."""
    label_map = config.renamings()
    corpora = [read_corpus(part, tables, known) for part in config.parts()]
    spaces = filter(None, (known, *(corpus.space for corpus in corpora)))
    if unused := set(label_map).difference(*(space.names for space in spaces)):
        raise KmhasError(f"data.label_map names {min(unused)!r}, which is no label here")
    return [relabelled(own, renamed(own.space, label_map), "the data") for own in corpora]


def learnable(corpus: Corpus, began_with: Mapping[str, str]) -> Corpus:
    """Valid and test then hold nothing that the job or its model learns from.

    `began_with` are a stored run's checksums. One that began with just these rows keeps them.
    """
    return corpus if corpus.checksums == began_with else unseen(held_apart(corpus), *HELD_OUT)


def unseen(corpus: Corpus, *splits: str) -> Corpus:
    """Without the rows of these splits that the model was trained on, unless they are official."""
    if corpus.config.is_published:
        return corpus
    for name in splits:
        trained = corpus.lineage.trained_on(corpus.split(name))
        corpus = corpus.without(name, trained, "already learned by the model")
    return corpus


def relabelled(corpus: Corpus, label_map: LabelMap, whose: str) -> Corpus:
    if label_map.source == label_map.target and not label_map.merges:
        return corpus
    splits = {}
    for name, split in corpus.splits.items():
        kinds = list(set(split.labels))
        mapped = map(np.flatnonzero, label_map.indicators(corpus.space.indicators(kinds)))
        new = {old: ids.tolist() for old, ids in zip(kinds, mapped, strict=True)}
        splits[name] = split.with_column("labels", [new[old] for old in split.labels])
    return replace(corpus, space=label_map.target, splits=splits).noting(*label_map.notes(whose))


def _cleaned(corpus: Corpus) -> Corpus:
    if not corpus.config.cleaning:
        return corpus
    for name, split in corpus.splits.items():
        texts = [prepare(text, cleaning=True) for text in split.texts]
        cleaned = split.with_column("uncleaned", split.texts).with_column("text", texts)
        corpus = corpus.with_splits({name: cleaned})
    return corpus


def _folded(corpus: Corpus) -> Corpus:
    config, splits = corpus.config, corpus.splits
    if config.folds is None or config.fold is None or "train" not in splits:
        return corpus
    if "test" in corpus.tables:
        raise KmhasError("data.folds cuts its own test splits, so give it no test rows")
    pool = Split.join(splits[name] for name in ("train", "test") if name in splits)
    fold = cut_fold(pool, config.folds, config.fold, config.split_seed)
    return replace(corpus.with_splits(fold), pool=pool)


def _cut(corpus: Corpus, one_of_several: bool = False, like: Lineage | None = None) -> Corpus:
    if "train" not in corpus.splits:
        return corpus
    name, earlier = corpus.config.name, corpus.lineage
    if like:
        _check_can_keep(corpus, like)
        earlier = earlier.extended(Split.of([]), like.cut_to).joined(like)
    cut = cut_missing(corpus.splits, corpus.config.split_seed, earlier, name)
    train = corpus.split("train")
    if cut and (read := (earlier.trained_on(train) & ~earlier.had_labels(train)).sum()):
        corpus = corpus.noting(
            f"{read:,} rows are kept in train, as adapt or distill has read them without labels."
        )
    corpus = corpus.with_splits(cut)
    cut_to = {
        split: marked(rows, name) if one_of_several else rows.fingerprints
        for split, rows in corpus.splits.items()
        if split in cut or split == "train" or (split == "test" and corpus.pool)
    }
    return replace(corpus, cut_to={**corpus.cut_to, **cut_to})


def _check_can_keep(corpus: Corpus, like: Lineage) -> None:
    train, given = corpus.split("train"), [name for name in HELD_OUT if name in corpus.splits]
    unlearned, own = ~like.trained_on(train), corpus.config.name
    was_in = {
        split: unlearned & (like.was_cut_to(split, train, own) | like.was_held_out(split, train))
        for split in HELD_OUT
    }
    met = corpus.lineage.trained_on(train)
    for name in HELD_OUT:
        if count := (was_in[name] & met).sum():
            raise KmhasError(
                f"{count:,} rows that were in {name} in data.splits_like have been learned by this "
                "encoder or model; give the run that made it the same data.splits_like"
            )
    # Only a split that is cut can take back the rows that it had.
    learned = ~train.also_in(corpus.split(name) for name in given)
    for name in given:
        if count := (was_in[name] & learned).sum():
            raise KmhasError(
                f"{count:,} training rows were in {name} in data.splits_like, but this data has a "
                f"{name} split of its own; leave that out, or take those rows out of train"
            )


def _shortened(corpus: Corpus) -> Corpus:
    config = corpus.config
    if config.cleaning and "train" in corpus.splits:
        short = [len(text) < SHORTEST_CLEANED for text in corpus.texts("train")]
        corpus = corpus.without("train", short, f"under {SHORTEST_CLEANED} characters")
    splits = {name: limit(split, config.limit) for name, split in corpus.splits.items()}
    if "train" in splits:
        splits["train"] = fraction_of(splits["train"], config.train_fraction, config.split_seed)
    return corpus.with_splits(splits)


def _joined(corpora: Sequence[Corpus], config: DataConfig) -> Corpus:
    """Each row gains a `corpus` column. No corpus trains on what another holds out."""
    parts = []
    for own, label_map in zip(corpora, shared_maps([own.space for own in corpora]), strict=True):
        name = own.config.name
        if missing := set(SPLITS) - set(own.splits):
            raise KmhasError(f"data={name} has no {min(missing)} split to join")
        others = (other.split(held) for other in corpora if other is not own for held in HELD_OUT)
        part = own.without(
            "train", own.split("train").also_in(others), "held out by another corpus"
        )
        for split, rows in part.splits.items():
            cells = [row | {"corpus": name} for row in rows.other_columns]
            part = part.with_splits({split: rows.with_column("other_columns", cells)})
        parts.append(relabelled(part, label_map, name))
    return Corpus(
        config,
        parts[0].space,
        {name: Split.join(part.splits[name] for part in parts) for name in SPLITS},
        credit=" and ".join(part.credit for part in parts),
        licence="; ".join(part.licence or "ask the data's owner" for part in parts),
        files=tuple(file for part in parts for file in part.files),
        skipped=sum((part.skipped for part in parts), Counter()),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        lineage=parts[0].lineage,
        cut_to={
            name: np.concat([part.cut_to.get(name, NO_ROWS) for part in parts])
            for name in {name for part in parts for name in part.cut_to}
        },
    )


def held_apart(corpus: Corpus) -> Corpus:
    """Nothing is learned from a comment that is scored, and nothing is chosen on a tested one."""
    # Published scores are on the official splits, repeats and all.
    if corpus.config.is_published or "train" not in corpus.splits:
        return corpus
    held_out = [corpus.splits[name] for name in HELD_OUT]
    corpus = corpus.without(
        "train", corpus.split("train").also_in(held_out), "also in valid or test"
    )
    tested = corpus.split("valid").also_in([corpus.split("test")])
    if not tested.all():
        return corpus.without("valid", tested, "also in test")
    splits = {name: corpus.splits[name] for name in ("train", "test")}
    note = "The valid rows given are all in test, so a valid split was cut from train."
    return held_apart(_cut(replace(corpus, splits=splits).noting(note)))
