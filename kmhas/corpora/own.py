"""Users' own corpora: files, DataFrames or `datasets`. The label space follows from the labels."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kmhas.config import SPLITS, listed
from kmhas.config.data import DataConfig
from kmhas.corpora.corpus import Corpus, Tables, source_file
from kmhas.corpora.description import HUB_CREDIT
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError, one_line
from kmhas.hub import access_hub
from kmhas.labels.answers import read_answers
from kmhas.labels.choice import LABEL_NAMES
from kmhas.labels.inferring import check_not_turned, infer_space, scored_space
from kmhas.labels.rows import RawRows, read_cells, read_labels
from kmhas.labels.space import LabelSpace
from kmhas.tables.nested import unnest
from kmhas.tables.objects import to_arrow
from kmhas.tables.readers import WORKBOOKS, arrow_table, open_table
from kmhas.tables.text import compose, name_key

log = logging.getLogger(__name__)

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev", "development", "eval"),
    "test": ("test", "testing"),
}


def read_own(config: DataConfig, tables: Tables, known: LabelSpace | None) -> Corpus:
    """`tables` are the rows of `data=memory`, and `known` the labels of a model to be scored."""
    if config.name == "files":
        paths = {name: list(map(Path, listed(getattr(config, name)))) for name in SPLITS}
        corpus = _labelled(config, _read_files(config, paths), known)
        return replace(corpus, files=tuple(source_file(p) for own in paths.values() for p in own))
    if config.name == "memory" and not tables:
        raise KmhasError("these rows were given from Python; pass data=files and their file")
    read, notes = {}, []
    for name, arrow in (tables or _load_hub(str(config.path))).items():
        arrow = arrow if config.label_names else _with_label_names(arrow)
        table = arrow_table(f"the {name} split", arrow.schema, arrow.to_batches(4096))
        labels = table.find(listed(config.labels) or LABEL_NAMES)
        cells = (cell for column in labels for cell in arrow[column].to_pylist())
        if "train" in read and labels and all(cell in (None, -1) for cell in cells):
            notes.append(f"The {name} split has no labels, so one was cut from train.")
        else:
            table = unnest(table, config.text, listed(config.labels) or LABEL_NAMES)
            read[name] = [read_cells(table, config.text, config.labels)]
    corpus = replace(_labelled(config, read, known), tables=tables).noting(*notes)
    if config.name == "hub" and not Path(str(config.path)).expanduser().exists():
        return replace(corpus, credit=f"{HUB_CREDIT}{config.path}")
    return corpus


def by_split(given: Mapping[Any, Any]) -> dict[str, Any]:
    """The same values, under our names for the splits."""
    left, found = {name_key(str(name)): value for name, value in given.items()}, {}
    for split, names in SPLIT_NAMES.items():
        if name := next(filter(left.__contains__, names), None):
            found[split] = left.pop(name)
    if not found:
        raise KmhasError("the data has no split called train, valid or test")
    for name in left:
        log.warning("The split %r is not used", name)
    return found


def _labelled(
    config: DataConfig, read: dict[str, list[RawRows]], known: LabelSpace | None
) -> Corpus:
    label_names = [compose(str(name)).strip() for name in config.label_names or ()]
    if len(set(map(name_key, label_names)) - {""}) < len(label_names):
        raise KmhasError(f"data.label_names={label_names!r} repeats a name, or has an empty one")
    model = None if "train" in read or config.label_map else known
    space, every, splits, skipped = None, [], {}, Counter[str]()
    for name, files in read.items():  # train comes first
        settled = space or model
        rows = read_labels(files, settled.names if settled else (), label_names)
        if rows.unlabelled:
            cause = f"no label, so it is left out of {name} ({len(rows.unlabelled):,} such rows)"
            log.warning("%s", rows.unlabelled[0].error(cause))
        if space is None:
            clean = config.clean_label
            space = scored_space(rows, model, clean) if model else infer_space(rows, clean)
        every.append(rows)
        ids = rows.ids(space.names, space.multilabel)
        splits[name] = Split.of(rows.texts, ids, rows.other_columns, rows.places)
        skipped = sum((file.table.skipped for file in files), skipped)
    if config.clean_label is None:
        check_not_turned(every, known)
    assert space
    return Corpus(config, space, splits, skipped=skipped)


def _read_files(config: DataConfig, by_name: dict[str, list[Path]]) -> dict[str, list[RawRows]]:
    paths = [(name, path) for name, own in by_name.items() for path in own]
    if repeated := [path for (_, path), times in Counter(paths).items() if times > 1]:
        raise KmhasError(f"{repeated[0]} is listed twice for one split")
    workbooks = {path for _, path in paths if path.suffix.lower() in WORKBOOKS}
    read: dict[str, list[RawRows]] = {}
    first: list[str] = []  # the first file's label columns
    for name, path in paths:
        if len(paths) > 1 and (answers := read_answers(path)):
            read.setdefault(name, []).append(answers)
            continue
        with open_table(
            path,
            config.text,
            config.keep_quotes,
            header=config.header,
            sheet=config.sheet if path in workbooks or not workbooks else None,
            other_columns=listed(config.labels) or LABEL_NAMES,
        ) as table:
            # A later file must have the same 0/1 columns, in whatever order.
            same = len(first) > 1 or table.find(first)
            rows = read_cells(table, config.text, first if same else config.labels)
        first = first or rows.columns
        read.setdefault(name, []).append(rows)
    return read


def _load_hub(path: str) -> Tables:
    import datasets  # which is slow to import

    folder = Path(path).expanduser()
    if folder.exists():
        try:
            loaded = datasets.load_from_disk(folder)
        except Exception as error:  # `datasets` and Arrow raise unrelated types
            raise KmhasError(f"could not load {path}: {one_line(error)[:300]}") from error
    else:
        with access_hub(path, "pass data.path=DIRECTORY, as `save_to_disk` writes it"):
            try:
                loaded = datasets.load_dataset(path)
            except datasets.exceptions.DatasetNotFoundError as error:  # it drops the HTTP error
                raise KmhasError(
                    f"{one_line(error)} For a private or gated dataset, set HF_TOKEN to a token "
                    "that can read it"
                ) from error
    splits = by_split(loaded) if isinstance(loaded, dict) else {"train": loaded}
    return {name: to_arrow(rows) for name, rows in splits.items()}


def _with_label_names(arrow: Any) -> Any:
    """A `ClassLabel` column holds ids, and its names are in the table's metadata."""
    if b"huggingface" not in (arrow.schema.metadata or {}):
        return arrow
    from datasets import Features

    def spell(ids: Any, names: list[str]) -> Any:
        if isinstance(ids, list):
            return [spell(id_, names) for id_ in ids]
        return None if ids is None or ids < 0 else names[ids]  # -1 marks an unlabelled row

    for column, feature in Features.from_arrow_schema(arrow.schema).items():
        if names := getattr(getattr(feature, "feature", feature), "names", None):
            spelled = [spell(ids, names) for ids in arrow[column].to_pylist()]
            arrow = arrow.set_column(arrow.column_names.index(column), column, [spelled])
    return arrow
