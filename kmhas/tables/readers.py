"""Opening CSV, TSV, xlsx, JSON, JSON Lines, Parquet and plain lines as a `Table`.

Cells of text files stay text: `NA`, `null` and `007` are comments like any other.
"""

import gzip
import io
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

import chardet

from kmhas.errors import KmhasError, require
from kmhas.tables.delimited import delimited_table
from kmhas.tables.live import Arriving
from kmhas.tables.nested import unnest
from kmhas.tables.records import json_lines_table, json_table
from kmhas.tables.table import HEAD_ROWS, ReadOptions, Table, unless_damaged
from kmhas.tables.text import LONGEST_COMMENT, SURROGATE, compose
from kmhas.tables.workbook import open_workbook

LONGEST_LINE = 16 * LONGEST_COMMENT  # JSON's escapes take up to 12 characters for one
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp949")
_JSON_START = re.compile(r'\{"|\[\{"|\[[\r\n]')
WORKBOOKS = (".xlsx", ".xlsm")


@contextmanager
def open_table(
    path: Path | None,
    text_column: str | None,
    keep_quotes: bool = False,
    lines: bool = False,
    *,
    header: bool | None = None,
    sheet: str | None = None,
    other_columns: Sequence[str] = (),
    live: bool = False,
) -> Iterator[Table]:
    """Stream a file, or standard input. With `lines`, it may be just one comment a line.

    Dotted paths among `text_column` and `other_columns` become columns. With `live`, a pipe's
    layout is judged by the lines that have come, and a later JSON record may add a column.
    """
    options = ReadOptions(text_column, keep_quotes, lines, header, sheet)
    name, suffix = (str(path), path.suffix.lower()) if path else ("standard input", "")
    if path and (path.is_dir() or not path.exists()):
        raise KmhasError(f"{path} is a folder" if path.exists() else f"{path} does not exist")
    is_gzip = suffix == ".gz"
    suffix = Path(name).with_suffix("").suffix.lower() if is_gzip else suffix
    if suffix in (".xls", ".ods", ".numbers", ".tar", ".zip"):
        raise KmhasError(f"{path}: {suffix} files are not read; save it as .xlsx or .csv")
    if sheet is not None and suffix not in WORKBOOKS:
        raise KmhasError(f"{options.key('sheet')} is for .xlsx workbooks, and {name} is not one")
    if header is False and suffix == ".parquet":
        raise KmhasError(f"{name} names its columns; leave out {options.key('header')}=false")
    with ExitStack() as stack:
        source = path or sys.stdin.fileno()
        stream: Any = open(source, "rb", 1 << 20, closefd=bool(path))  # noqa: SIM115
        if not live:  # closing would wait for the thread that reads it
            stack.enter_context(stream)
        live = live and not stream.seekable() and "." not in (text_column or "")
        if is_gzip or stream.peek(2).startswith(b"\x1f\x8b"):
            stream = stack.enter_context(io.BufferedReader(gzip.GzipFile(fileobj=stream), 1 << 20))
            stack.enter_context(unless_damaged(name, (EOFError, zlib.error, gzip.BadGzipFile)))
        if suffix == ".parquet":
            parquet = require("pyarrow.parquet")
            with unless_damaged(name):
                file = parquet.ParquetFile(stream)
            table = arrow_table(name, file.schema_arrow, file.iter_batches(4096))
        elif suffix in WORKBOOKS:
            table = stack.enter_context(open_workbook(name, stream, options))
        else:
            table = _text_table(name, suffix, _decode(stream), options, stack, live)
        yield unnest(table, text_column, other_columns)


def read_lines(path: Path) -> list[str]:
    with path.open("rb", 1 << 20) as stream:
        return list(_lines(str(path), _decode(stream)))


def arrow_table(name: str, schema: Any, batches: Iterable[Any]) -> Table:
    def rows() -> Iterator[list[Any]]:
        with unless_damaged(name):
            for batch in batches:
                yield from map(list, zip(*(c.to_pylist() for c in batch.columns), strict=True))

    columns = [compose(column).strip() for column in schema.names]
    return Table(name, columns, enumerate(rows(), 1), "row", schema=schema)


def _decode(stream: Any) -> io.TextIOWrapper:
    found = chardet.detect(
        stream.peek(), include_encodings=ENCODINGS, no_match_encoding="utf-8", compat_names=False
    )
    # Undecodable bytes become surrogates, so that their line can be named.
    return io.TextIOWrapper(stream, found["encoding"] or "utf-8", "surrogateescape", newline="")


def _lines(name: str, text: Any, longest: int = LONGEST_LINE) -> Iterator[str]:
    for number in count(1):
        try:
            line = text.readline(longest)
        except UnicodeError:  # UTF-16 raises where other encodings give a surrogate
            line = "\udc80"
        if not line:
            return
        if len(line) == longest:
            raise KmhasError(
                f"{name}, line {number}: a line of over {longest - 1:,} characters, where a "
                f"comment's limit is {LONGEST_COMMENT:,}; shorten it or split it"
            )
        if SURROGATE.search(line):
            raise KmhasError(
                f"{name}, line {number}: not {text.encoding} text; save the file as UTF-8"
            )
        yield line


def _text_table(
    name: str, suffix: str, text: IO[str], options: ReadOptions, stack: ExitStack, live: bool
) -> Table:
    if suffix == ".json":  # often one line, however many comments it has
        return json_table(name, "".join(_lines(name, text, longest=-1)), options)
    lines = _lines(name, text)
    if live:
        lines = Arriving(lines)
    head: list[str] = []
    for line in lines:
        head.append(line)
        if line.strip() or live:
            break
    if isinstance(lines, Arriving):
        head += lines.at_hand(4 * HEAD_ROWS)
        options = replace(options, lookahead=len(head))
    opening, lines = "".join(head).lstrip(), chain(head, lines)
    if suffix not in (".jsonl", ".ndjson") and (suffix or not _JSON_START.match(opening)):
        return delimited_table(name, suffix, lines, options)
    if opening.startswith("["):
        return json_table(name, "".join(lines), options)
    if live:
        passes = iter([head, lines])
        return json_lines_table(name, lambda: next(passes), options)
    if not text.seekable():  # JSON Lines is read twice, and a pipe cannot be rewound
        text = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))  # noqa: SIM115
        text.writelines(lines)

    def from_the_start() -> Iterator[str]:
        text.seek(0)
        return _lines(name, text)

    return json_lines_table(name, from_the_start, options)
