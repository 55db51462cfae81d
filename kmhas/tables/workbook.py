"""One sheet of an Excel workbook as a table."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, BinaryIO

from kmhas.errors import KmhasError
from kmhas.tables.table import (
    Grid,
    ReadOptions,
    Table,
    filled_cells,
    names_text,
    table_from_grid,
    unless_damaged,
)
from kmhas.tables.text import LONGEST_COMMENT, name_key

log = logging.getLogger(__name__)

LONGEST_NOTE = 5  # rows


@contextmanager
def open_workbook(name: str, stream: BinaryIO, options: ReadOptions) -> Iterator[Table]:
    import openpyxl

    with unless_damaged(name):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    with closing(book):
        yield table_from_grid(name, _grid(name, _sheet(name, book.worksheets, options)), options)


def _sheet(name: str, sheets: list[Any], options: ReadOptions) -> Any:
    """The sheet that the user named, else the only one that is more than a note."""
    heads = {sheet: head for sheet in sheets if (head := _head(name, sheet))}
    if not heads:
        raise KmhasError(f"{name} is empty")
    key, titles = options.key("sheet"), ", ".join(repr(sheet.title) for sheet in heads)
    if options.sheet is not None:
        for sheet in heads:
            if name_key(sheet.title) == name_key(options.sheet):
                return sheet
        raise KmhasError(f"{name} has no rows on {key}={options.sheet!r}; it has {titles}")
    # Beside a table of one column, even a short column could be more comments.
    wide = any(filled_cells(row) > 1 for head in heads.values() for row in head)
    chosen = [sheet for sheet, head in heads.items() if not (wide and _is_note(head, options))]
    if len(chosen) > 1:
        raise KmhasError(f"{name} has rows on several sheets ({titles}); pass {key}=NAME")
    if len(heads) > 1:
        log.warning("Of the sheets %s in %s, only %r is a table", titles, name, chosen[0].title)
    return chosen[0]


def _head(name: str, sheet: Any) -> list[list[Any]]:
    return list(
        islice((row for _, row in _grid(name, sheet) if filled_cells(row)), LONGEST_NOTE + 1)
    )


def _is_note(head: list[list[Any]], options: ReadOptions) -> bool:
    narrow = all(filled_cells(row) == 1 and not names_text(row, options.text) for row in head)
    return narrow and len(head) <= LONGEST_NOTE


def _grid(name: str, sheet: Any) -> Grid:
    from openpyxl.utils.escape import unescape  # Excel stores a carriage return as _x000D_

    def rows() -> Iterator[tuple[Any, ...]]:
        with unless_damaged(name):
            sheet.reset_dimensions()  # some programs store wrong ones, which would cut rows off
            yield from sheet.iter_rows(values_only=True)

    def text(number: int, cell: str) -> str:
        if len(cell) > LONGEST_COMMENT:
            raise KmhasError(
                f"{name}, row {number}: a cell is over the limit of {LONGEST_COMMENT:,} "
                "characters; shorten it or split it"
            )
        try:  # an emoji may be stored as two escapes, which UTF-16 joins
            return unescape(cell).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError as error:
            raise KmhasError(
                f"{name}, row {number}: {cell[:40]!r} holds half of a character; remove it"
            ) from error

    for number, cells in enumerate(rows(), 1):
        yield number, [text(number, cell) if isinstance(cell, str) else cell for cell in cells]
