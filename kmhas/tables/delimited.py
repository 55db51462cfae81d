"""CSV and its relatives: finding the delimiter, and telling a table from one comment a line."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from kmhas.errors import KmhasError
from kmhas.tables.table import (
    HEAD_ROWS,
    Grid,
    ReadOptions,
    Row,
    Table,
    find_header,
    names_text,
    table_from_grid,
)
from kmhas.tables.text import LONGEST_COMMENT

log = logging.getLogger(__name__)

DELIMITERS = (",", "\t", ";", "|")
_NUMBER = re.compile(r"[\d\s.:/-]+")  # or a date
_SPACED_HEADER = re.compile(r'("[^"]+" )+"[^"]+"\s*')  # as R's write.table gives by default
_WELL_QUOTED = re.compile(r'"[^",]*(,|"").*"\s*')


def delimited_table(name: str, suffix: str, lines: Iterator[str], options: ReadOptions) -> Table:
    head = list(islice(lines, options.lookahead or 4 * HEAD_ROWS))
    lines = chain(head, lines)
    csv.field_size_limit(LONGEST_COMMENT)
    samples = {delimiter: _sample(head, delimiter, options) for delimiter in DELIMITERS}
    if head and _SPACED_HEADER.fullmatch(head[0]) and options.header is not False:
        samples[delimiter := " "] = _sample(head, " ", options)
    elif options.header is False:
        # Commas are common in comments, so another delimiter wins a tie.
        delimiter = max("\t|;,", key=lambda each: _evenness(samples[each]))
        if not _evenness(samples[delimiter]):
            delimiter = "\t" if suffix == ".tsv" else ","
    else:
        delimiter = max(DELIMITERS, key=lambda each: _fit(samples[each], options.text))
    may_be_plain = options.lines and suffix not in (".csv", ".tsv") and not options.text
    if may_be_plain and not _is_table(name, samples[delimiter], delimiter, options.header):
        rows = enumerate(([line.rstrip("\r\n")] for line in lines), 1)
        return Table(name, ["text"], islice(rows, 1 if options.header else 0, None))
    # A \" before a delimiter is valid CSV, and shows only in the rows' widths.
    undone = _sample(list(map(_doubled_quotes, head)), delimiter, options)
    escaped = not options.keep_quotes and _evenness(undone) > _evenness(samples[delimiter])
    grid = _grid(name, lines, delimiter, options, escaped)
    table = table_from_grid(name, grid, options, delimiter)
    if options.lines:  # where there are labels, they tell joined rows more surely
        table.rows = _unjoined(table, table.rows, head)
    return table


def _reader(lines: Iterator[str], delimiter: str, options: ReadOptions, strict: bool) -> Any:
    quoting: Any = csv.QUOTE_NONE if options.keep_quotes else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict)


def _sample(head: list[str], delimiter: str, options: ReadOptions) -> list[list[str]]:
    try:
        return list(islice(_reader(iter(head), delimiter, options, strict=False), HEAD_ROWS))
    except csv.Error:
        return []


def _fit(rows: list[list[str]], column: str | None) -> tuple[bool, bool, float]:
    """How well a delimiter explains the first lines; more is better."""
    start = find_header(rows, column)
    if start is None:
        return False, False, 0.0
    header, body = rows[start], list(filter(None, rows[start:]))
    as_wide = sum(len(row) == len(header) for row in body) / len(body)
    return names_text(header, column), len(header) > 1, as_wide


def _evenness(rows: list[list[str]]) -> float:
    """The share of rows that have the usual width, if that is more than one column."""
    widths = Counter(map(len, filter(None, rows)))
    width, times = widths.most_common(1)[0] if widths else (1, 0)
    return times / widths.total() if width > 1 else 0.0


def _is_table(name: str, rows: list[list[str]], delimiter: str, header: bool | None) -> bool:
    start = find_header(rows, None)
    if header is False or start is None or len(rows[start]) == 1:
        return False
    if header:
        return True
    body = list(filter(None, rows[start + 1 :]))
    if not names_text(rows[start], None) or 2 * sum(len(row) > 1 for row in body) < len(body):
        return False
    if delimiter == "," and rows[start][1].startswith(" ") and names_text(rows[start][:1], None):
        raise KmhasError(
            f"{name}, line {start + 1}: {','.join(rows[start])[:60]!r} could be a header or a "
            "comment; pass header=true or header=false"
        )
    return True


def _grid(
    name: str, lines: Iterator[str], delimiter: str, options: ReadOptions, has_backslashes: bool
) -> Grid:
    record: list[str] = []  # the lines of the row that is being read
    number, lines = 1, map(_doubled_quotes, lines) if has_backslashes else lines

    def remembered(lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    while True:
        try:
            for cells in _reader(remembered(lines), delimiter, options, strict=True):
                yield number, cells
                number += len(record)
                record.clear()
            return
        except csv.Error as error:
            # Databases write a quote as \", which is not valid CSV, so the rest is read their way.
            if not has_backslashes and any('\\"' in line for line in record):
                lines, has_backslashes = map(_doubled_quotes, chain(list(record), lines)), True
                record.clear()
                continue
            raise KmhasError(f"{name}, line {number}: {_cause(error, options)}") from error


def _doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", line)


def _cause(error: csv.Error, options: ReadOptions) -> str:
    keep_quotes = options.key("keep_quotes")
    cause = f"an unbalanced quote; if quotes are plain text here, pass {keep_quotes}=true"
    if "limit" in str(error):
        return f"a field of over {LONGEST_COMMENT:,} characters (the limit), or {cause}"
    return cause


def _unjoined(table: Table, rows: Iterator[Row], head: list[str]) -> Iterator[Row]:
    """Two stray quotes make valid CSV, in which one cell swallows the rows between them."""
    alone = len(table.columns) == 1
    # A program that quotes one cell rightly quotes them all rightly.
    trusted = any(map(_WELL_QUOTED.fullmatch, head))
    row_ending = "\r\n" if head[0].endswith("\r\n") else "\r" if head[0].endswith("\r") else "\n"
    warned = False
    for number, cells in rows:
        for column, cell in enumerate(cells):
            if row_ending not in cell:
                continue
            first, *middle, last = cell.split(row_ending)
            lines = [first, *filter(None, middle), last]
            if alone:
                joined = not trusted and len(lines) > 2
            else:
                joined = _are_rows(lines, list(cells), column, table)
            if joined:
                raise table.error(
                    number,
                    f"quotes join {len(lines)} lines that look like rows; if they are rows, pass "
                    "keep_quotes=true, and if they are one cell, save the file as .xlsx or .jsonl",
                )
            if alone and not warned:
                warned = True
                log.warning(
                    "%s, line %d: quotes join several lines into one comment; "
                    "if they are plain text, pass keep_quotes=true",
                    *(table.name, number),
                )
        yield number, cells


def _are_rows(lines: list[str], cells: list[str], column: int, table: Table) -> bool:
    """Whether one cell's lines hold the end of a row, then whole rows, then the start of a row."""
    first, *middle, last = (line.split(table.delimiter) for line in lines)
    before, after = cells[:column], cells[column + 1 :]
    if len(first) <= len(after) or len(last) <= len(before):
        return False
    if any(len(row) < len(cells) for row in middle):
        return False
    swallowed = last[: len(before)] + first[len(first) - len(after) :]
    if middle and not any(row[1].startswith(" ") for row in middle):
        return True
    if table.delimiter == "\t":  # comments seldom hold tabs
        return True
    # In prose a space follows a comma, and a number seldom stands where the column has numbers.
    numbers = [
        bool(_NUMBER.fullmatch(inside))
        for inside, real in zip(swallowed, before + after, strict=True)
        if inside and _NUMBER.fullmatch(real)
    ]
    if numbers:
        return all(numbers)
    following = last[1 : len(before) + 1] + first[len(first) - len(after) :]
    return any(following) and not any(cell.startswith(" ") for cell in following)
