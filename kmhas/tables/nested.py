"""Dotted paths into nested cells, such as `sentences.text`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kmhas.errors import KmhasError
from kmhas.tables.table import Row, SparseCells, Table, by_place
from kmhas.tables.text import compose


class _Path(NamedTuple):
    column: int
    keys: list[str]  # inside the column's cell

    def value(self, cells: dict[int, Any]) -> Any:
        return _follow(cells.get(self.column), self.keys)


def unnest(table: Table, text: str | None, others: Sequence[str]) -> Table:
    """Add a column for each dotted path. Each item of a list on the text's path becomes a row."""
    if not any("." in name for name in (text or "", *others)):
        return table
    paths = {name: path for name in (text, *others) if name and (path := _path(table, name))}
    added = [name for name, path in paths.items() if path.keys]
    if not added:
        return table

    def rows() -> Iterator[Row]:
        unseen = dict.fromkeys(added)
        for number, record in table.rows:
            for cells in _items(table, number, dict(by_place(record)), text, paths):
                for place, name in enumerate(added, len(table.columns)):
                    cells[place] = paths[name].value(cells)
                    if cells[place] is not None:
                        unseen.pop(name, None)
                yield number, SparseCells(len(table.columns) + len(added), cells)
        if unseen:
            raise KmhasError(f"{table.name} has nothing at {next(iter(unseen))!r}; check the path")

    return replace(table, columns=[*table.columns, *added], rows=rows(), schema=None)


def _path(table: Table, name: str) -> _Path | None:
    """A column whose own name has a dot comes first."""
    for column, *keys in ([name], compose(name).split(".")):
        if table.find([column]):
            return _Path(table.column(column, (), "its exact name"), keys)
    return None


def _items(
    table: Table, number: int, record: dict[int, Any], text: str | None, paths: dict[str, _Path]
) -> list[dict[int, Any]]:
    """A copy of the record for each comment in it, with lists narrowed to that comment's item."""
    if text not in paths or not paths[text].keys:
        return [record]
    column, keys = paths[text]
    items = [record | {column: item} for item in _spread(record.get(column), keys)]
    if not items:
        table.skipped["records with no comments"] += 1
    for name, path in paths.items() if len(items) > 1 else ():
        if isinstance(shared := path.value(record), list) and shared == path.value(items[0]):
            raise table.error(
                number,
                f"the list {name!r} could be for all {len(items)} comments, or hold an item for "
                "each; put each comment's labels beside its text",
            )
    return items


def _spread(value: Any, keys: list[str]) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _spread(item, keys)
    elif keys and isinstance(value, dict) and keys[0] in value:
        for item in _spread(value[keys[0]], keys[1:]):
            yield value | {keys[0]: item}
    else:
        yield value


def _follow(value: Any, keys: list[str]) -> Any:
    """The value at a path. Through a list, it is the list of each item's value."""
    if not keys:
        return value
    if isinstance(value, list):
        found = [_follow(item, keys) for item in value]
        return None if found and all(item is None for item in found) else found
    return _follow(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else None
