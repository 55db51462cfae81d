"""Labelled comments, as an Arrow table. Every reader ends in these."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash

from kmhas.files import readable
from kmhas.labels.rows import Place
from kmhas.labels.space import LabelIds, LabelSpace
from kmhas.tables.markup import without_html
from kmhas.tables.text import as_seen, prepare

SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "labels": pa.list_(pa.int16()),
        "other_columns": pa.map_(pa.string(), pa.large_string()),
        # Of the comment as it was read, so that a run's cleaning changes neither.
        "fingerprint": pa.uint64(),
        "key": pa.uint64(),  # the same for comments that look the same
        "file": pa.large_string(),
        "line": pa.int64(),  # or the row of a sheet, or the record
        "uncleaned": pa.large_string(),  # null unless the text has been cleaned
    }
)


def fingerprints(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode()) for text in texts), np.uint64)


def _as_it_looks(text: str) -> str:
    return as_seen(without_html(text))


@dataclass(frozen=True)
class Split:
    table: pa.Table

    @classmethod
    def of(
        cls,
        texts: Sequence[str],
        labels: LabelIds = (),
        others: Sequence[dict] = (),
        places: Sequence[Place] = (),
    ) -> Self:
        texts = [prepare(text, cleaning=False) for text in texts]
        hashes = fingerprints(texts), fingerprints(map(_as_it_looks, texts))
        cells = labels or [()] * len(texts), others or [{}] * len(texts)
        files, lines = [readable(own.table.name) for own in places], [own.number for own in places]
        nothing = [None] * len(texts)
        where = (files, lines) if places else (nothing, nothing)
        return cls(pa.table([texts, *cells, *hashes, *where, nothing], schema=SCHEMA))

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        return cls(pa.concat_tables(part.table for part in parts))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def texts(self) -> list[str]:
        return self.table["text"].to_pylist()

    @property
    def uncleaned(self) -> list[str]:
        pairs = zip(self.table["uncleaned"].to_pylist(), self.texts, strict=True)
        return [given or text for given, text in pairs]

    @cached_property
    def labels(self) -> list[tuple[int, ...]]:
        kinds: dict[tuple[int, ...], tuple[int, ...]] = {}  # few rows differ, so they share them
        return [kinds.setdefault(ids, ids) for ids in map(tuple, self.table["labels"].to_pylist())]

    @property
    def other_columns(self) -> list[dict[str, str]]:
        return list(map(dict, self.table["other_columns"].to_pylist()))

    @property
    def fingerprints(self) -> np.ndarray:
        return self.table["fingerprint"].to_numpy()

    @property
    def keys(self) -> np.ndarray:
        return self.table["key"].to_numpy()

    @property
    def places(self) -> list[tuple[str, int]]:
        """Each row's file and line."""
        return list(
            zip(self.table["file"].to_pylist(), self.table["line"].to_pylist(), strict=True)
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        return type(self)(self.table.take(np.asarray(rows, np.int64)))

    def where(self, chosen: Sequence[bool] | np.ndarray) -> Self:
        return self.take(np.flatnonzero(chosen))

    def with_column(self, name: str, values: Any) -> Self:
        column = pa.array(values, SCHEMA.field(name).type)
        return type(self)(self.table.set_column(SCHEMA.names.index(name), name, column))

    def also_in(self, others: Iterable["Split"]) -> np.ndarray:
        """[rows], true for each comment that one of `others` has too."""
        return np.isin(self.keys, np.concat([self.keys[:0], *(other.keys for other in others)]))

    def checksum(self, space: LabelSpace, cleaned: bool) -> str:
        """Of the texts and labels, whatever format they came in.

        Stored checksums of cleaned texts have a space for each line break.
        """
        if (key := (space.names, cleaned)) not in self._checksums:
            texts = [text.replace("\n", " ") for text in self.texts] if cleaned else self.texts
            content = [space.names, {"text": texts, "labels": self.labels}]
            self._checksums[key] = xxhash.xxh3_64_hexdigest(json.dumps(content).encode())
        return self._checksums[key]

    @cached_property
    def _checksums(self) -> dict[tuple[tuple[str, ...], bool], str]:
        return {}
