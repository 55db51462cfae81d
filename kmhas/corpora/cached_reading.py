"""Reading one corpus, through the sweep's cache if it consists of local files."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kmhas.config import SPLITS, listed
from kmhas.config.data import DataConfig
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.corpora.description import SourceFile
from kmhas.corpora.own import read_own
from kmhas.corpora.published import FILES, find_file, read_published
from kmhas.corpora.split import Split
from kmhas.files import checksum
from kmhas.labels.space import LabelSpace
from kmhas.preprocessing_cache import get_active_cache

# These apply after reading, so jobs that differ only in them share an entry.
SPLITTING_SETTINGS = ("fold", "folds", "limit", "split_seed", "train_fraction")


@dataclass(frozen=True)
class _ParsedCorpus:
    """The fields of `Corpus` that the readers of files set."""

    space: LabelSpace
    splits: dict[str, Split]
    credit: str
    licence: str | None
    files: tuple[SourceFile, ...]
    skipped: dict[str, int]
    notes: tuple[str, ...]


def read_corpus(config: DataConfig, tables: Tables, model_labels: LabelSpace | None) -> Corpus:
    """Return every row of the one corpus that `config` names."""

    def read_uncached() -> Corpus:
        if config.is_published:
            return read_published(config)
        return read_own(config, tables, model_labels)

    def parse_files() -> _ParsedCorpus:
        corpus = read_uncached()
        return _ParsedCorpus(
            **{name: getattr(corpus, name) for name in _ParsedCorpus.__match_args__}
        )

    cache = get_active_cache()
    paths = _list_files(config) if cache.directory else []
    if not paths or not all(path.is_file() for path in paths):
        return read_uncached()
    settings = {
        key: value for key, value in asdict(config).items() if key not in SPLITTING_SETTINGS
    }
    inputs = ascii(settings), model_labels, [checksum(path) for path in paths]
    parsed = cache.get_or_compute(_ParsedCorpus, inputs, parse_files)
    return replace(Corpus(config, **vars(parsed)), skipped=Counter(parsed.skipped))


def _list_files(config: DataConfig) -> list[Path]:
    if config.is_published:
        return [find_file(config, pinned) for _, pinned in FILES[config.name]]
    if config.name == "files":
        return [Path(path) for split in SPLITS for path in listed(getattr(config, split))]
    return []
