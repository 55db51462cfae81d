"""The corpus that a saved model is given, and how the model's labels meet it."""

from collections.abc import Collection
from dataclasses import asdict, replace

from kmhas.config import SPLITS, Settings
from kmhas.config.data import DataConfig
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.corpora.description import DataDescription
from kmhas.corpora.loading import held_apart, load_as_cut
from kmhas.errors import KmhasError
from kmhas.inference.predictor import Predictor
from kmhas.labels.space import LabelSpace
from kmhas.model.sources import LINEAGE_FILE, run_folder_of
from kmhas.runs.folder import is_run_folder, read_config
from kmhas.runs.lineage import read_lineage, splits_to_keep
from kmhas.runs.rows import read_rows


def corpus_for(
    predictor: Predictor, data: DataConfig, given: Collection[str], tables: Tables, split: str
) -> Corpus:
    """`given` are the settings that the user named. Its lineage is the model's."""
    origin, own_data = predictor.manifest.origin, data.name == "trained"
    if own_data:
        changes = {key: value for key, value in asdict(data).items() if f"data.{key}" in given}
        stored, tables = _trained_data(predictor)
        data = DataConfig(**stored | changes)
    if not data.gold_bias:
        predictor.manifest.check_stands_alone()
    lineage, trained = read_lineage(predictor.folder), origin.data
    corpus = load_as_cut(data, tables, lineage, predictor.manifest.rule.space, splits_to_keep(data))
    if not (trained and corpus.checksums == trained.checksums):  # else these are its own splits
        corpus = held_apart(corpus)
    corpus.split(split)  # which refuses a split that the data lacks
    if trained is None:
        return corpus
    if trained.name == data.name and split != "train" and "train" in corpus.splits:
        same_seed = data.split_seed == origin.settings["data.split_seed"]
        # A model that went on from another had its splits cut around that one's rows.
        repeatable = same_seed and (bool(lineage.cut_to) or not origin.continued)
        corpus = _checked(corpus, split, trained, repeatable, refuse=own_data)
    is_known = None not in trained.shared_with_train.values()
    if not lineage.complete and is_known and _has_its_train_split(corpus, trained):
        # This copy of the model has no lineage, but these are the rows that it learned.
        lineage = replace(corpus.lineage_after_training(), complete=not origin.continued)
    return replace(corpus, lineage=lineage)


def model_space(predictor: Predictor, corpus: Corpus) -> LabelSpace:
    """The data may name a harmless label that the model lacks, or mend that of its own rows."""
    space, trained = predictor.manifest.rule.space, predictor.manifest.origin.data
    is_own = trained and (_has_its_train_split(corpus, trained) or shares_a_file(corpus, trained))
    new_names = corpus.config.renamings()
    harmless = [name for name in space.names if new_names.get(name, name) == corpus.space.clean]
    if (space.clean is None or is_own) and len(harmless) == 1 and len(space) > 1:
        return replace(space, clean=harmless[0])
    return space


def shares_a_file(corpus: Corpus, trained: DataDescription) -> bool:
    return bool({file.sha256 for file in corpus.files} & {file.sha256 for file in trained.files})


def _has_its_train_split(corpus: Corpus, trained: DataDescription) -> bool:
    return corpus.checksums.get("train") == trained.checksums["train"]


def _checked(
    corpus: Corpus, split: str, trained: DataDescription, repeatable: bool, refuse: bool
) -> Corpus:
    hashes = [file.sha256 for file in trained.files]
    same_files = bool(hashes) and hashes == [file.sha256 for file in corpus.files]
    if (repeatable and same_files) or corpus.checksums[split] == trained.checksums[split]:
        return corpus
    warning = f"this is not the {split} split that was held out from the model"
    if split in corpus.cut_to and refuse:
        raise KmhasError(
            f"the data or its split seed has changed, or the model has no {LINEAGE_FILE}, "
            f"so {warning}; to use it anyway, give the data and its settings anew"
        )
    return corpus.noting(f"{warning.capitalize()}.")


def _trained_data(predictor: Predictor) -> tuple[Settings, Tables]:
    """A model folder holds no paths or rows. The run folder around it does, if it is there."""
    origin, run = predictor.manifest.origin, run_folder_of(predictor.folder)
    data: Settings = dict.fromkeys(("path", *SPLITS))
    data |= {key[5:]: value for key, value in origin.settings.items() if key.startswith("data.")}
    tables: Tables = {}
    if run and is_run_folder(run):
        data, tables = data | read_config(run)["data"], read_rows(run)
    if origin.data is None or (origin.data.name == "memory" and not tables):
        raise KmhasError(
            "this model's data is not at hand; pass data=files and a file, or rows from Python"
        )
    return data | {"splits_like": None}, tables  # its own lineage has the splits that came of it
