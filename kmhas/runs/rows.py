"""`rows.SPLIT.arrow`: rows that were given from Python, so that later commands can read them."""

from pathlib import Path

from pyarrow import ArrowException, feather

from kmhas.config import SPLITS
from kmhas.corpora.corpus import Tables
from kmhas.errors import KmhasError
from kmhas.files import staged


def write_rows(folder: Path, tables: Tables) -> None:
    for split, table in tables.items():
        with staged(folder / f"rows.{split}.arrow") as partial:
            feather.write_feather(table, partial)


def read_rows(folder: Path) -> Tables:
    paths = {split: folder / f"rows.{split}.arrow" for split in SPLITS}
    try:
        return {split: feather.read_table(path) for split, path in paths.items() if path.is_file()}
    except ArrowException as error:
        raise KmhasError(f"the rows in {folder} are damaged: {error}") from error
