"""Writing a table's rows with their predictions, as JSON Lines, CSV or Parquet."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, BinaryIO

import numpy as np

from kmhas.decision.prediction import DECIMALS, Prediction, in_json
from kmhas.errors import require
from kmhas.tables.spreadsheet import write_spreadsheet
from kmhas.tables.table import Cells, Table, by_place
from kmhas.tables.text import cell_json

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and line feed


@dataclass(frozen=True)
class ScoredRows:
    cells: list[Cells]
    predictions: list[Prediction]

    @property
    def scores(self) -> np.ndarray:
        """[rows, labels]."""
        return np.array([list(own.scores.values()) for own in self.predictions])

    def column(self, name: str) -> list[Any]:
        return [in_json(own, name) for own in self.predictions]


@dataclass(frozen=True)
class ScoredTable:
    table: Table
    label_names: Sequence[str]
    others: Sequence[str]  # the columns after the scores
    chunks: Iterable[ScoredRows]

    def added_columns(self, for_scores: Iterable[str]) -> list[str]:
        """The input's own columns are kept, even if it was scored before."""
        main = ["predicted", *for_scores]
        others = (self._free([name]) for name in self.others)
        return [*self._free(main), *chain.from_iterable(others)]

    def _free(self, names: list[str]) -> list[str]:
        copies = ([f"{name}_{number}" for name in names] for number in count(2))
        return next(own for own in chain([names], copies) if not self.table.find(own))

    def flat_columns(self) -> list[str]:
        added = self.added_columns(f"score_{name}" for name in self.label_names)
        return [*self.table.columns, *added]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Each row's cells, labels and scores, and then its other values."""
        for chunk in self.chunks:
            labels, *others = map(chunk.column, ["labels", *self.others])
            yield from zip(
                chunk.cells, labels, chunk.scores.round(DECIMALS).tolist(), *others, strict=True
            )


def _escape_controls(text: str) -> str:
    """A terminal would obey these characters. JSON reads their escapes back unchanged."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def _write_jsonl(out: BinaryIO, scored: ScoredTable) -> None:
    own, added = scored.table.columns, scored.added_columns(["scores"])
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    names = list(own)
    for cells, labels, scores, *others in scored.rows():
        for late in own[len(names) :]:  # a live pipe's new key must not take a verdict's name
            copies = (f"{late}_{number}" for number in count(2))
            names.append(next(n for n in chain([late], copies) if n not in (*names, *added)))
        # JSON has no NaN.
        row = {names[at]: None if cell != cell else cell for at, cell in by_place(cells)}
        by_name = dict(zip(scored.label_names, scores, strict=True))
        row.update(zip(added, (labels, by_name, *others), strict=True))
        out.write(f"{_escape_controls(encode(row))}\n".encode())


def _write_csv(out: BinaryIO, scored: ScoredTable) -> None:
    body = (
        [*map(cell_json, cells), ",".join(labels), *scores, *map(cell_json, others)]
        for cells, labels, scores, *others in scored.rows()
    )
    rows: Iterable[list[Any]] = chain([scored.flat_columns()], body)
    if out.isatty():  # CSV has no escapes, so a file keeps the characters themselves
        rows = ([_escape_controls(str(cell)) for cell in row] for row in rows)
    write_spreadsheet(out, rows)


def _write_parquet(out: BinaryIO, scored: ScoredTable) -> None:
    pa, pq, table = require("pyarrow"), require("pyarrow.parquet"), scored.table
    own = table.schema.types if table.schema else [pa.string()] * len(table.columns)
    place = {"start": pa.int64(), "end": pa.int64()}
    word = {"word": pa.string(), **place, "weight": pa.float64()}
    span = {**place, "labels": pa.list_(pa.string()), "harm": pa.float64()}
    types = [*own, pa.list_(pa.string()), *[pa.float64()] * len(scored.label_names)]
    others = {"explanation": pa.list_(pa.struct(word)), "harm": pa.float64(), "flagged": pa.bool_()}
    others |= {"spans": pa.list_(pa.struct(span)), "masked": pa.string()}
    types += map(others.get, scored.others)
    schema = pa.schema(zip(scored.flat_columns(), types, strict=True))
    with pq.ParquetWriter(out, schema) as writer:
        for chunk in scored.chunks:
            columns = map(list, zip(*chunk.cells, strict=True))
            kept = columns if table.schema else (list(map(cell_json, c)) for c in columns)
            added = [chunk.column("labels"), *chunk.scores.T, *map(chunk.column, scored.others)]
            writer.write(pa.record_batch([*kept, *added], schema=schema))


WRITERS: dict[str, Callable[[BinaryIO, ScoredTable], None]] = {
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "parquet": _write_parquet,
}
